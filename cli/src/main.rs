//! The `orch` binary: commands, terminal output and wiring.

mod commands;
mod exit;
mod follow;
mod input;
mod render;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::{
    commands::{
        daemon,
        root::{Cli, Command},
        tail::Tail,
    },
    exit::Exit,
    input::{args::Globals, contexts},
};

fn main() -> ExitCode {
    orch_agent::run_helper_if_asked();
    let Cli { command, data_dir, server, token, context, json } = Cli::parse();
    let mut globals = Globals { data_dir, server, token, json };
    let exit = in_context(command, &mut globals, context)
        .unwrap_or_else(|error| exit::report(&error, globals.data_dir.as_deref()));
    ExitCode::from(exit.0)
}

fn in_context(command: Command, globals: &mut Globals, flag: Option<String>) -> Result<Exit> {
    let context = match flag {
        flag if command.takes_a_context() => contexts::apply(globals, flag)?,
        Some(name) if name != contexts::LOCAL => {
            return Err(exit::usage("this command works on this machine, and takes no --context"));
        }
        _ => None,
    };
    let exit = dispatch(command, globals)?;
    if let Some(name) = context {
        // The next command tries again.
        let _ = on_this_thread(async {
            contexts::follow_pin(globals, &name).await.map(|()| Exit::DONE)
        });
    }
    Ok(exit)
}

fn dispatch(command: Command, globals: &Globals) -> Result<Exit> {
    match command {
        Command::Up(up) => daemon::run(|shutdown| up.run(globals, shutdown)),
        Command::Server(server) => daemon::run(|shutdown| server.run(globals, shutdown)),
        Command::Agent(agent) => daemon::run(|shutdown| agent.run(globals, shutdown)),
        Command::Secret(secret) => on_this_thread(secret.run(globals)),
        Command::Volume(volume) => on_this_thread(volume.run(globals)),
        Command::Cluster(cluster) => on_this_thread(cluster.run(globals)),
        Command::Token(token) => on_this_thread(token.run(globals)),
        Command::Context(context) => on_this_thread(context.run(globals)),
        Command::Job(job) => on_this_thread(job.run(globals)),
        Command::Gang(gang) => on_this_thread(gang.run()),
        Command::Watch(watch) => on_this_thread(watch.run(globals)),
        Command::Host(host) => on_this_thread(host.run(globals)),
        Command::Inventory(inventory) => on_this_thread(inventory.run(globals)),
        Command::Rebalance(rebalance) => on_this_thread(rebalance.run(globals)),
        Command::Keygen(keygen) => keygen.run(globals),
        Command::Run(run) => on_this_thread(run.run(globals)),
        Command::Validate(validate) => validate.run(globals),
        Command::Convert(convert) => convert.run(globals),
        Command::Import(import) => on_this_thread(import.run(globals)),
        Command::Schema(schema) => schema.run(globals),
        Command::Status(status) => on_this_thread(status.run(globals)),
        Command::Plan(plan) => on_this_thread(plan.run(globals)),
        Command::Why(why) => on_this_thread(why.run(globals)),
        Command::Namespace(namespace) => on_this_thread(namespace.run(globals)),
        Command::Queue(queue) => on_this_thread(queue.run(globals)),
        Command::Exec(exec) => on_this_thread(exec.run(globals)),
        Command::Service(service) => on_this_thread(service.run(globals)),
        Command::Logs(logs) => on_this_thread(logs.run(globals)),
        Command::Stop(stop) => on_this_thread(stop.run(globals)),
        Command::Wait(wait) => on_this_thread(wait.run(globals)),
        Command::Tail(Tail::Events(events)) => on_this_thread(events.run(globals)),
        Command::Diff(diff) => on_this_thread(diff.run(globals)),
        Command::Whatif(whatif) => on_this_thread(whatif.run(globals)),
        Command::Sql(sql) => on_this_thread(sql.run(globals)),
        Command::Usage(usage) => on_this_thread(usage.run(globals)),
        Command::Ui(ui) => on_this_thread(ui.run(globals)),
        Command::Completions(completions) => completions.run(Cli::command()),
        Command::Manual(manual) => manual.run(Cli::command()),
        Command::Simulate(simulate) => simulate.run(globals),
        Command::Replay(replay) => replay.run(globals),
        Command::Store(store) => store.run(globals),
    }
}

fn on_this_thread(command: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
