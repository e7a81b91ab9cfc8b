//! Runs the simulator on many seeds, or on one with its transcript. It also makes the frozen fixtures.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use orch_tests::{
    frozen::freeze,
    sim::{simulate, simulate_many},
};

const USAGE: &str = "usage: simulate --seeds N   run seeds 0 to N, and count what happened
       simulate --seed S    run one seed, and print its transcript
       simulate freeze [--overwrite]
                            write the newest format's fixtures to tests/fixtures/";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let parsed = match arguments.as_slice() {
        [flag, number] => number.parse().ok().map(|number| (flag.as_str(), number)),
        _ => None,
    };
    let (lines, result) = match parsed {
        Some(("--seed", seed)) => {
            let run = simulate(seed, true);
            (run.transcript, run.result.map(|digest| format!("converged with digest {digest}")))
        }
        Some(("--seeds", seeds)) => match simulate_many(seeds) {
            Ok(counts) => (
                counts.iter().map(|(what, count)| format!("{count:>9} {what}")).collect(),
                Ok(format!("{seeds} seeds passed")),
            ),
            Err(problem) => (Vec::new(), Err(problem)),
        },
        _ if arguments == ["freeze"] || arguments == ["freeze", "--overwrite"] => {
            (Vec::new(), freeze(arguments.len() > 1).map_err(|error| format!("{error:#}")))
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    // A closed pipe ends the printing, and leaves the verdict as it is.
    let _ = lines.iter().chain(&result).try_for_each(|line| writeln!(io::stdout(), "{line}"));
    result.map_or_else(
        |problem| {
            eprintln!("{problem}");
            ExitCode::FAILURE
        },
        |_| ExitCode::SUCCESS,
    )
}
