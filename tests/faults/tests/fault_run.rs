//! The short form of `ops/faults`: every kind of fault once.

use std::process::{Command, Stdio};

use orch_harness::skip;

#[test]
fn a_cluster_keeps_its_promises_through_every_kind_of_fault() {
    if !rustix::process::geteuid().is_root() {
        return skip("root, to make network namespaces");
    }
    let mut run = Command::new(env!("CARGO_BIN_EXE_faults"));
    let output = run.args(["--faults", "16", "--untimed"]).stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && stdout.ends_with("passed\n"), "{stdout}\n{stderr}");
}
