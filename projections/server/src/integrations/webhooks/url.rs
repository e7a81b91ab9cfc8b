//! A webhook's URL. Its password, path or query may be a secret, so the log holds it encrypted, and
//! no message quotes it.

use orch_core::{Blob, WatchAction, model::limits::MAX_URL_BYTES};
use reqwest::Url;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::ClusterKey;

fn parse(text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("a webhook's URL can have at most {MAX_URL_BYTES} bytes"));
    }
    let malformed = |why: &dyn std::fmt::Display| format!("a webhook's URL is malformed: {why}");
    // `Url` would mend what a browser's user has mistyped, and so call another address.
    let written: http::Uri = text.parse().map_err(|why| malformed(&why))?;
    if !matches!(written.scheme_str(), Some("http" | "https")) {
        return Err("a webhook's URL starts with http:// or https:// and a host".into());
    }
    let url = Url::parse(text).ok().filter(|it| it.port() != Some(0));
    url.ok_or_else(|| "a webhook's URL needs a host, and a port from 1 to 65535 if any".into())
}

pub(crate) fn unseal_url(key: &ClusterKey, sealed: &Blob) -> Result<Url, String> {
    let open = || {
        let (nonce, text) = sealed.0.split_first_chunk::<NONCE_LEN>()?;
        let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
        let url = cipher(key).open_in_place(nonce, Aad::empty(), &mut text).ok()?;
        String::from_utf8(url.to_vec()).ok()
    };
    parse(&open().ok_or("its URL was encrypted with another cluster key")?)
}

pub(crate) fn seal(key: &ClusterKey, text: &str) -> Result<WatchAction, String> {
    seal_url(key, text).map(|(shown, sealed)| WatchAction::Webhook { shown, sealed })
}

/// What may be shown of a URL, and all of it encrypted. The nonce is a keyed hash of the URL, so
/// that a repeated request is the same command.
pub(crate) fn seal_url(key: &ClusterKey, text: &str) -> Result<(String, Blob), String> {
    let url = parse(text)?;
    let hash = blake3::keyed_hash(&key.derive("orch webhook nonces, version 1"), text.as_bytes());
    let nonce = *hash.as_bytes().first_chunk::<NONCE_LEN>().expect("a hash is longer");
    let mut sealed = text.as_bytes().to_vec();
    cipher(key)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
        .expect("a URL is short");
    let shown = url.origin().ascii_serialization();
    Ok((shown, Blob([&nonce[..], &sealed].concat().into())))
}

fn cipher(key: &ClusterKey) -> LessSafeKey {
    let key = UnboundKey::new(&CHACHA20_POLY1305, &key.derive("orch webhook URLs, version 1"));
    LessSafeKey::new(key.expect("the key has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_secrets_and_opens_with_its_own_key_alone() {
        let key = ClusterKey::generate();
        let action = seal(&key, "https://me:p%40ss@[::1]:8443?token=t").unwrap();
        let WatchAction::Webhook { shown, sealed } = action else { panic!("{action:?}") };
        assert_eq!(shown, "https://[::1]:8443");
        assert_eq!(
            unseal_url(&key, &sealed).unwrap().as_str(),
            "https://me:p%40ss@[::1]:8443/?token=t"
        );
        assert!(unseal_url(&ClusterKey::generate(), &sealed).is_err());
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in
            ["ftp://hidden/", "hidden", "http://hidden:99999/", "http://a/hidden b", "http://:1"]
        {
            let why = parse(url).err().unwrap_or_else(|| panic!("{url} was taken"));
            assert!(!why.contains("hidden"), "{why}");
        }
    }
}
