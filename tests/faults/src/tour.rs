//! The cluster guide, on machines that each have a network namespace: three are joined, each is lost
//! in turn, and one is replaced, while all their traffic is captured.

use std::{fs, net::UdpSocket, sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use orch_harness::{JoinedCluster, Member, Witness, wait_for};

use crate::{announce, capture::Capture, check, load::Load, network::Network};

const ENV_VALUE: &str = "an-env-value-for-nobody-else";
const SECRET_VALUE: &str = "a-secret-value-for-nobody-else";
/// Sent in the clear, to show that the capture would notice.
const CANARY: &str = "a-value-for-anyone";

pub(crate) fn run(cluster: &mut JoinedCluster, network: &Arc<Network>) -> Result<()> {
    let (capture, start, m1) = (Capture::start()?, Instant::now(), cluster.cli());
    m1.set_secret("word", SECRET_VALUE);
    let job = format!("env: {{V: {ENV_VALUE}}}\nsecrets: {{W: word}}\ncommand: [sleep, '900']");
    m1.submit(&format!("name: first\n{job}"));
    let (pids, then) = (m1.wait_for_pids("first", 1), m1.json(&["status", "--digest"]));
    let (witness, token) = (Witness::in_folder(cluster.sandbox.root()), m1.token("admin", &[]));
    let load = Load::start(&[cluster.servers[0].url()], &token, &witness, true)?;

    cluster.join();
    cluster.join();
    cluster.wait_until_whole();
    cluster.add_agent(2);
    m1.submit(&format!("name: everywhere\nkind: system\n{job}"));
    m1.wait_for_pids("everywhere", 4);
    ensure!(m1.wait_for_pids("first", 1) == pids, "the move restarted a task");
    for server in &cluster.servers {
        let replayed =
            server.cli.json(&["replay", "--from", "0", "--to", &then["seq"].to_string()]);
        ensure!(replayed["digest"] == then["digest"], "{} has another history", server.name);
    }
    let mut hidden = secrets_of(cluster, &token)?;

    for at in 0..3 {
        announce(start, "lose", &cluster.servers[at].name);
        network.power_off(&mut cluster.servers[at]);
        load.write_through(&cluster.servers[(at + 1) % 3]);
        cluster.servers[at].daemon.spawn();
        cluster.wait_until_whole();
    }
    announce(start, "replace", "m1");
    network.power_off(&mut cluster.servers.remove(0));
    load.write_through(&cluster.servers[0]);
    cluster.cli().eventually(&["cluster", "remove", "m1"]);
    cluster.join();
    cluster.wait_until_whole();
    announce(start, "lose", &cluster.servers[1].name);
    network.power_off(&mut cluster.servers[1]);
    load.write_through(&cluster.servers[2]);
    cluster.servers[1].daemon.spawn();
    cluster.wait_until_whole();
    cluster.cli().wait_for_host("host-1", "ready");

    UdpSocket::bind("0.0.0.0:0")?.send_to(CANARY.as_bytes(), cluster.servers[0].listens_at())?;
    let ledger = load.finish();
    let stored = wait_for("the log", || cluster.records());
    let lost = check::lost_commands(stored, &ledger)?;
    println!("{} jobs acknowledged, {} unconfirmed", ledger.acknowledged.len(), ledger.unconfirmed);
    ensure!(lost.is_empty(), "{lost:#?}");

    hidden.extend(secrets_of(cluster, &token)?);
    let traffic = capture.finish();
    println!("{} bytes captured, and searched for {} values", traffic.len(), hidden.len());
    ensure!(
        traffic.contains(CANARY) && traffic.contains("\"tls_required\":true"),
        "packets were missed"
    );
    hidden.retain(|value| traffic.contains(value));
    ensure!(hidden.is_empty(), "these crossed the network in the clear: {hidden:?}");
    println!("passed");
    Ok(())
}

/// The values above, the cluster key, NATS's passwords, and the secret halves of all tokens.
fn secrets_of(cluster: &JoinedCluster, admin_token: &str) -> Result<Vec<String>> {
    let mut texts = vec![admin_token.to_owned()];
    texts.push(fs::read_to_string(cluster.cli().data_dir().join("cluster.key"))?);
    for Member { daemon, cli, .. } in cluster.servers.iter().chain(&cluster.agents) {
        texts.extend(daemon.args().iter().cloned());
        texts.extend(fs::read_to_string(cli.data_dir().join("agent/credential.json")));
    }
    let words = texts.iter().flat_map(|text| text.split(['"', '\n']));
    let halves = words.filter(|it| it.starts_with("orch")).filter_map(|it| it.rsplit_once('_'));
    let passwords = cluster.nats_logins().into_iter().map(|(_, password)| password);
    // Every job of the load has the witness's folder in its `env`.
    let values = [ENV_VALUE, SECRET_VALUE, cluster.sandbox.root().to_str().unwrap()];
    Ok(halves.map(|(_, secret)| secret).chain(values).map(String::from).chain(passwords).collect())
}
