//! Follows the tutorial as it is written.

use orch_harness::Machine;

const TUTORIAL: &str = include_str!("../../../../docs/start/tutorial.md");

#[test]
fn each_command_ends_as_the_tutorial_says_and_the_cause_of_the_bad_deploy_is_found() {
    let (machine, mut printed) = (Machine::up(), String::new());
    for block in TUTORIAL.split("```").skip(1).step_by(2) {
        if let Some(file) = block.strip_prefix("yaml\n# ") {
            let (name, text) = file.split_once('\n').unwrap();
            machine.sandbox.write(name, text);
        }
        let commands = block.lines().filter_map(|line| line.strip_prefix("$ orch "));
        for line in commands.filter(|line| *line != "up &") {
            let (words, code) = line.split_once("# exits ").unwrap_or((line, "0"));
            let output = machine.run(&Vec::from_iter(words.split_whitespace()));
            printed += &output.exits(code.parse().unwrap()).stdout;
        }
    }
    for shown in [
        "hello from instance 1",
        "as version 1",
        "exit code 3",
        "because the rollout of version 2 became failed",
        "the hash chain holds",
    ] {
        assert!(TUTORIAL.contains(shown) && printed.contains(shown), "{shown} in\n{printed}");
    }
}
