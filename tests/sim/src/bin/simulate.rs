//! Runs the simulator on many seeds, or on one with its transcript.

use std::{
    io::{self, Write},
    ops::Range,
    process::ExitCode,
};

use orch_sim::{simulate, simulate_many};

const USAGE: &str = "usage: simulate --seeds N      run N seeds from 0, and count what happened
       simulate --seeds A..B   the same for the seeds from A and below B
       simulate --seed S       run one seed, and print its transcript";

/// The last line to print.
type Verdict = Result<String, String>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let verdict = match arguments[..] {
        ["--seed", seed] => seed.parse().ok().map(run_one),
        ["--seeds", seeds] => parse_range(seeds).map(run_many),
        _ => None,
    };
    match verdict {
        Some(Ok(line)) => {
            print(&line);
            ExitCode::SUCCESS
        }
        Some(Err(problem)) => {
            eprintln!("{problem}");
            ExitCode::FAILURE
        }
        None => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn parse_range(text: &str) -> Option<Range<u64>> {
    let (start, end) = text.split_once("..").unwrap_or(("0", text));
    Some(start.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
}

fn run_one(seed: u64) -> Verdict {
    let run = simulate(seed, true);
    run.transcript.iter().for_each(|line| print(line));
    run.result.map(|digest| format!("converged with digest {digest}"))
}

fn run_many(seeds: Range<u64>) -> Verdict {
    let (all, mut failures) = (seeds.end - seeds.start, 0u64);
    let counts = simulate_many(
        seeds,
        |_| Ok(()),
        |seed, problem| {
            failures += 1;
            print(&format!("seed {seed}: {problem}"));
        },
    );
    if failures > 0 {
        return Err(format!("{failures} of {all} seeds failed; --seed S prints a transcript"));
    }
    counts.iter().for_each(|(what, count)| print(&format!("{count:>9} {what}")));
    Ok(format!("{all} seeds passed"))
}

/// A closed pipe leaves the verdict as it is.
fn print(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
