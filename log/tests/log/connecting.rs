//! Each way of proving to NATS who we are, against a server that demands it.

use std::{fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use orch_log::{JetStreamLog, NatsConfig};
use orch_record::Log;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    chain,
    jetstream::{CLUSTER, config},
    nats::Nats,
};

async fn assert_works(config: &NatsConfig) {
    let log = JetStreamLog::open(config.connect().await.unwrap(), CLUSTER).await.unwrap();
    let records = chain(1);
    log.append(&records[0]).await.unwrap();
    assert_eq!(log.read(0, 0).await.unwrap(), records);
}

async fn assert_refused(config: &NatsConfig, expected: &str) {
    let error = config.connect().await.unwrap_err();
    let printed = format!("{error} {config} {config:?}");
    assert!(printed.contains(expected) && !printed.contains("secret"), "{printed}");
}

fn file(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) -> Option<PathBuf> {
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    Some(path)
}

#[tokio::test]
async fn a_password_or_token_in_the_url_works_and_is_never_printed() {
    let cases = [
        ("authorization { user: orch, password: \"secret/@,\" }", "orch:secret%2F%40%2C"),
        ("authorization { token: secret }", "secret"),
    ];
    for (settings, login) in cases {
        let nats = Nats::start_with(1, settings);
        let with = |login: &str| NatsConfig {
            urls: vec![nats.url().replace("//", &format!("//{login}@"))],
            ..NatsConfig::default()
        };
        assert_works(&with(login)).await;
        assert_refused(&with(&format!("{login}2")), "refused the credentials").await;
        assert_refused(&config(&nats), "refused the credentials").await;
        assert_refused(&with("127.0.0.1:1/secret"), "URL 1 is not of the form").await;
    }
}

#[tokio::test]
async fn an_nkey_works() {
    let (user, folder) = (KeyPair::new_user(), TempDir::new().unwrap());
    let settings = format!("authorization {{ users: [{{nkey: {}}}] }}", user.public_key());
    let nats = Nats::start_with(1, &settings);
    let with =
        |seed: String| NatsConfig { nkey: file(&folder, "nk", seed + "\n"), ..config(&nats) };
    assert_works(&with(user.seed().unwrap())).await;
    assert_refused(&with(KeyPair::new_user().seed().unwrap()), "refused the credentials").await;
    assert_refused(&with("secret".into()), "nk: it holds no user's nkey seed").await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let encode = |part: Value| URL_SAFE_NO_PAD.encode(part.to_string());
    let body =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims});
    let text = format!("{}.{}", encode(json!({"typ": "JWT", "alg": "ed25519-nkey"})), encode(body));
    format!("{text}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(text.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_credentials_file_works() {
    let (operator, folder) = (KeyPair::new_operator(), TempDir::new().unwrap());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1});
    let settings = format!(
        "operator: {:?}\nsystem_account: {system}\nresolver: MEMORY\n\
         resolver_preload {{ {system}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
        system = system.public_key(),
    );
    let nats = Nats::start_with(1, &settings);
    let issued_by = |account: &KeyPair| {
        let user = KeyPair::new_user();
        let text = format!(
            "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            jwt(account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1})),
            user.seed().unwrap()
        );
        NatsConfig { credentials: file(&folder, "creds", text), ..config(&nats) }
    };
    assert_works(&issued_by(&account)).await;
    assert_refused(&issued_by(&KeyPair::new_account()), "refused the credentials").await;
    let rubbish = NatsConfig { credentials: file(&folder, "creds", "secret"), ..config(&nats) };
    assert_refused(&rubbish, "creds: it is no NATS credentials file").await;
}

/// The files of a new CA, and of a certificate and key from it.
fn certificates(folder: &TempDir, name: &str) -> [Option<PathBuf>; 3] {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    let ca = CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca);
    [("ca", ca.pem()), ("cert", cert.unwrap().pem()), ("key", key.serialize_pem())]
        .map(|(part, pem)| file(folder, &format!("{name}.{part}"), pem))
}

#[tokio::test]
async fn tls_verifies_both_sides_and_is_never_skipped() {
    let folder = TempDir::new().unwrap();
    let [ca, cert, key] = certificates(&folder, "ours");
    let [other_ca, ..] = certificates(&folder, "theirs");
    let settings = format!(
        "tls {{ ca_file: {}, cert_file: {}, key_file: {}, verify: true, timeout: 30 }}",
        json!(ca),
        json!(cert),
        json!(key)
    );
    let (nats, plain) = (Nats::start_with(1, &settings), Nats::start(1));
    let sound = NatsConfig { ca, cert, key, ..config(&nats) };
    assert_works(&sound).await;
    assert_refused(&NatsConfig { ca: other_ca, ..sound.clone() }, "UnknownIssuer").await;
    assert_refused(&NatsConfig { cert: None, key: None, ..sound.clone() }, "alert").await;
    assert_refused(&NatsConfig { urls: plain.urls(), ..sound }, "does not offer it").await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_taken_if_it_is_the_one_that_is_trusted() {
    let (folder, key) = (TempDir::new().unwrap(), rcgen::KeyPair::generate().unwrap());
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let cert = file(&folder, "cert", params.self_signed(&key).unwrap().pem());
    let key = file(&folder, "key", key.serialize_pem());
    let settings =
        format!("tls {{ cert_file: {}, key_file: {}, timeout: 30 }}", json!(cert), json!(key));
    let (nats, [other, ..]) = (Nats::start_with(1, &settings), certificates(&folder, "theirs"));
    assert_works(&NatsConfig { ca: cert, ..config(&nats) }).await;
    assert_refused(&NatsConfig { ca: other, ..config(&nats) }, "UnknownIssuer").await;
}

/// Only a current server is at hand, so a relay rewrites the version in its greeting.
#[tokio::test]
async fn a_server_that_is_too_old_is_refused() {
    let nats = Nats::start(1);
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let urls = vec![relay.local_addr().unwrap().to_string()];
    let mut server = TcpStream::connect(nats.url().trim_start_matches("nats://")).await.unwrap();
    tokio::spawn(async move {
        let mut greeting = Vec::new();
        while !greeting.ends_with(b"\n") {
            greeting.push(server.read_u8().await.unwrap());
        }
        let mut info: Value = serde_json::from_slice(&greeting["INFO ".len()..]).unwrap();
        info["version"] = "2.10.22".into();
        let (mut client, _) = relay.accept().await.unwrap();
        client.write_all(format!("INFO {info}\r\n").as_bytes()).await.unwrap();
        // The server's next greeting would tell the truth.
        client.write_all(b"PONG\r\n").await.unwrap();
        tokio::io::copy(&mut client, &mut server).await
    });
    let old = NatsConfig { urls, ..NatsConfig::default() };
    assert_refused(&old, "version 2.10.22, which is too old").await;
}
