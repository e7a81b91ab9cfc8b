//! Writes the newest format's fixtures to `tests/fixtures/`.

use clap::Parser;

#[derive(Parser)]
struct Args {
    /// Replace fixtures that are there. Never do this to a released format
    #[arg(long)]
    overwrite: bool,
}

fn main() -> anyhow::Result<()> {
    println!("{}", orch_e2e::frozen::freeze(Args::parse().overwrite)?);
    Ok(())
}
