//! Runs the docs' recipes for other tools as they are written, on two agents and with no admin's token.

use std::{collections::BTreeSet, env, fs};

use orch_harness::{ListeningServer, binary, ops};

/// Writes the files of a guide's section, each of which is named in its first line, and runs its
/// shell lines. Gives the server, once both hosts have had work.
fn follow(guide: &str, heading: &str) -> ListeningServer {
    let server = ListeningServer::start();
    let clients = env::var("ORCH_RECIPE_CLIENTS").expect("ops/test-recipes sets it");
    let _agents = ["a", "b"].map(|name| {
        server.join_with(name, &["--cpu", "1", "--memory", "4GiB", "--address", "127.0.0.1"])
    });
    let page = fs::read_to_string(ops("../docs/guides").join(guide)).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    let mut script = String::new();
    for block in section.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        match text.lines().next().and_then(|line| line.strip_prefix("# ")) {
            Some(name) => server.sandbox.write(name, text),
            None if language == "sh" => script += text,
            None => panic!("a block of {language} has no name"),
        }
    }
    let token = server.token("deploy", &["--namespace", "lab", "--privileged"]);
    let shell = server.remote(&token).of_program("timeout".into());
    let path = format!("{}:{clients}/bin:/usr/bin:/bin", binary().parent().unwrap().display());
    let output = shell.command(&["600", "sh", "-ec", &script]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    server.sandbox.write("said", output.stdout);
    let placed = server.events(&["--kind", "job_scheduled"]);
    let hosts = BTreeSet::from_iter(placed.iter().filter_map(|event| event["host"].as_str()));
    assert_eq!(hosts, ["a", "b"].into());
    server
}

#[test]
#[ignore = "ops/test-recipes runs it"]
fn snakemake() {
    let server = follow("sweeps.md", "Snakemake");
    assert_eq!(server.sandbox.lines("squares.txt"), ["1", "4", "9", "16"]);
}

#[test]
#[ignore = "ops/test-recipes runs it"]
fn dask_jobqueue() {
    let server = follow("sweeps.md", "Dask");
    assert_eq!(server.sandbox.lines("said"), ["328350"]);
    server.ok(&["wait", "-n", "lab", "--label", "tool=dask", "--for", "stopped"]);
}

#[test]
#[ignore = "ops/test-recipes runs it"]
fn mpich() {
    let mut said = follow("gangs.md", "MPI").sandbox.lines("out/0.txt");
    said.sort();
    let (places, hosts): (Vec<_>, BTreeSet<_>) =
        said.iter().map(|it| it.rsplit_once(" on ").unwrap()).unzip();
    assert_eq!(
        places,
        [0, 1, 2, 3].map(|it| format!("process {it} has the sum 6 in task {}", it / 2))
    );
    assert_eq!(hosts, ["a", "b"].into());
}

#[test]
#[ignore = "ops/test-recipes runs it"]
fn pytorch() {
    let server = follow("gangs.md", "PyTorch");
    for rank in 0..2 {
        let said = server.sandbox.lines(&format!("out/{rank}.txt"));
        assert_eq!(said, [format!("rank {rank} of 2 has the sum 3.0")]);
    }
}
