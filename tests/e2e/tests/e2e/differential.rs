//! What tasks see and what happens to them, beside the answers that a real Nomad gave.

use std::process::Command;

use orch_harness::{binary, has_docker, nats::cache_path, ops, skip};

#[test]
fn orch_answers_as_nomad_did() {
    let has_vault = cache_path("vault/bin/vault").exists();
    if !(has_docker() && has_vault && rustix::process::geteuid().is_root()) {
        return skip("root, Docker and Vault");
    }
    let mut compare = Command::new(ops("differential"));
    let done = compare.arg("compare").env("ORCH", binary()).output().unwrap();
    let printed = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success(), "{printed}");
}
