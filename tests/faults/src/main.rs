//! The fault run: real NATS nodes, servers and agents, each in a network namespace, are killed,
//! frozen and cut off under steady submissions. A checker then judges what is left.

mod capture;
mod check;
mod control;
mod hosts;
mod joined;
mod load;
mod network;
mod plan;
mod tour;

use std::{
    fs,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use orch_harness::{
    Cli, Cluster, JoinedCluster, Member, Sandbox, Witness, interrupt_on_signals, is_interrupted,
    wait_for, wait_until,
};

use crate::{
    control::{ControlPlane, Pause},
    hosts::Hosts,
    joined::Machines,
    load::Load,
    network::Network,
    plan::{CONTROL_FAULTS, MACHINE_FAULTS, Plan, Step},
};

const SERVERS: usize = 3;
const AGENTS: usize = 5;
const HOST_TIMEOUT: Duration = Duration::from_secs(6);
const RESUME_TARGET: Duration = Duration::from_secs(5);
const KEEP_RUNNING: &str = "keep";
const AT_MOST_ONE: &str = "solo";
/// Of each service: enough that a fault on any host is likely to hit one.
const INSTANCES: u32 = 5;

/// Take 3 NATS nodes, 3 servers and 5 agents through faults, and check what is left
#[derive(Parser)]
struct Options {
    /// Make the cluster with --join, and add joins, removals and rotations of the key
    #[arg(long)]
    joined: bool,
    /// In place of faults: join three machines, lose each, replace one, and search their traffic
    #[arg(long, conflicts_with_all = ["joined", "faults", "seed"])]
    tour: bool,
    /// How many faults; 16 have every kind once, or 19 with --joined
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=5000))]
    faults: u16,
    /// Chooses the faults and their order, though not their timing
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// Print the times for writes to resume, but do not fail if one is over 5 seconds
    #[arg(long)]
    untimed: bool,
    /// Copy the daemons' logs into this folder at the end
    #[arg(long, value_name = "FOLDER")]
    logs: Option<PathBuf>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = panic::catch_unwind(|| run(&options));
    match outcome {
        _ if is_interrupted() => ExitCode::from(130),
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            eprintln!("faults: {error:#}");
            ExitCode::FAILURE
        }
        Err(_printed_already) => ExitCode::FAILURE,
    }
}

fn run(options: &Options) -> Result<()> {
    // First, since only the threads that start after it are inside.
    let network = Arc::new(Network::enter_new().context("making a network namespace takes root")?);
    let _signals = interrupt_on_signals()?;
    let timeout = format!("{}s", HOST_TIMEOUT.as_secs());
    let (sandbox, site) = (Sandbox::default(), network.clone());
    let (outcome, sandbox) = if options.joined || options.tour {
        let command = if options.tour { &["up", "--no-docker"][..] } else { &["server"] };
        let command = [command, &["--host-timeout", &timeout]].concat();
        let mut cluster = JoinedCluster::start(sandbox, site, &command);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| match options.tour {
            true => tour::run(&mut cluster, &network),
            false => try_joined(options, &mut cluster, &network),
        }));
        (outcome, cluster.sandbox)
    } else {
        let mut cluster = Cluster::start(sandbox, site, SERVERS, &timeout);
        let outcome =
            panic::catch_unwind(AssertUnwindSafe(|| try_out(options, &mut cluster, &network)));
        (outcome, cluster.sandbox)
    };
    if let Some(folder) = &options.logs {
        fs::create_dir_all(folder)?;
        for log in sandbox.daemon_logs() {
            let name = log.file_stem().expect("it has an extension");
            fs::copy(&log, folder.join(name).with_extension("daemon"))?;
            let of_nats = sandbox.root().join(name).join("nats/nats.log");
            let _only_servers_have_one =
                fs::copy(of_nats, folder.join(name).with_extension("nats"));
        }
    }
    outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

fn start_services(cli: &Cli, sandbox: &Sandbox) -> Witness {
    let witness = Witness::in_folder(sandbox.root());
    // A restart in place would look like a second start of the attempt.
    let shape = format!("count: {INSTANCES}\nrestart: {{attempts: 0}}");
    cli.submit(&witness.keep_running(KEEP_RUNNING, &shape));
    cli.submit(&witness.at_most_one(AT_MOST_ONE, &shape));
    for service in [KEEP_RUNNING, AT_MOST_ONE] {
        wait_for("the services to start", || witness.one_of_each(service, INSTANCES));
    }
    witness
}

/// Hosts suffer their faults while the control plane suffers its own.
fn go_through<Fault: Sync, T>(
    options: &Options,
    plan: &Plan<Fault>,
    mut hosts: Hosts,
    mut suffer: impl FnMut(&Step<Fault>) -> T,
) -> Vec<T> {
    let (needs_calm, start) = (hosts.needs_calm, hosts.start);
    let results = thread::scope(|scope| {
        scope.spawn(|| plan.hosts.iter().for_each(|step| hosts.suffer(step)));
        let suffer = |step| {
            wait_until("a host to be lost", || !needs_calm.load(Ordering::Relaxed));
            suffer(step)
        };
        plan.control.iter().map(suffer).collect()
    });
    let (faults, seed, took) = (options.faults, options.seed, start.elapsed().as_secs());
    println!("{faults} faults in {took} s, with seed {seed}");
    results
}

fn try_out(options: &Options, cluster: &mut Cluster, network: &Network) -> Result<()> {
    (0..AGENTS).for_each(|number| cluster.add_agent(&cluster.urls_from(number % SERVERS)));
    let witness = start_services(&cluster.cli(), &cluster.sandbox);
    // One client stays with each server whatever happens to it, and one fails over among all.
    let lists =
        Vec::from_iter(cluster.servers.iter().map(Member::url).chain([cluster.urls_from(0)]));
    let load = Load::start(&lists, &cluster.token("admin"), &witness, false)?;
    let plan = Plan::draw(options.seed, options.faults.into(), CONTROL_FAULTS);
    let log = cluster.as_orch();
    let observers = cluster.servers.iter().map(|server| server.cli.clone()).collect();
    let start = Instant::now();
    let Cluster { agents, servers, nats, .. } = cluster;
    let mut control = ControlPlane { servers, nats, network, load: &load, log: &log, start };
    let needs_calm = &AtomicBool::new(false);
    let hosts = Hosts { agents, observers, network, witness: &witness, needs_calm, start };
    let pauses = go_through(options, &plan, hosts, |step| control.suffer(step));

    let streams = (|| log.messages("ORCH_LOG"), &cluster.as_subscriber());
    let violations = check::all(&cluster.servers, &witness, streams, &load.finish())?;
    let slowest = report(&Vec::from_iter(pauses.into_iter().flatten()));
    ensure!(violations == 0, "the checker found {violations} violations");
    ensure!(options.untimed || slowest <= RESUME_TARGET, "writes took {slowest:.2?} to resume");
    println!("passed");
    Ok(())
}

/// Agents and clients are told of the first server alone, and work runs before the others join.
fn try_joined(options: &Options, cluster: &mut JoinedCluster, network: &Network) -> Result<()> {
    (0..AGENTS).for_each(|_| cluster.add_agent(0));
    let witness = start_services(&cluster.cli(), &cluster.sandbox);
    let (url, token) = (cluster.servers[0].url(), cluster.cli().token("admin", &[]));
    let load = Load::start(&[url.clone(), url.clone()], &token, &witness, true)?;
    joined::grow_through_crashes(cluster, options.seed);
    cluster.wait_until_whole();
    let observer = cluster.cli().remote(&url, &token);
    observer.ok(&["status"]);

    let plan = Plan::draw(options.seed, options.faults.into(), MACHINE_FAULTS);
    let (mut agents, start) = (std::mem::take(&mut cluster.agents), Instant::now());
    let (observers, needs_calm) = (vec![observer.clone()], &AtomicBool::new(false));
    let hosts =
        Hosts { agents: &mut agents, observers, network, witness: &witness, needs_calm, start };
    let mut machines = Machines { cluster, network, load: &load, start };
    go_through(options, &plan, hosts, |step| {
        machines.suffer(step);
        // It has to hear of new servers before all those that it knows are gone.
        observer.eventually(&["status"]);
    });

    cluster.wait_until_whole();
    let streams = (|| cluster.records(), &cluster.nats_as("publisher"));
    let violations = check::all(&cluster.servers, &witness, streams, &load.finish())?;
    ensure!(violations == 0, "the checker found {violations} violations");
    println!("passed");
    Ok(())
}

/// Returns the longest.
fn report(pauses: &[Pause]) -> Duration {
    let mut kinds: Vec<_> = pauses.iter().map(|pause| pause.after).collect();
    kinds.sort();
    kinds.dedup();
    println!("seconds until writes resumed, against a target of {}:", RESUME_TARGET.as_secs());
    for kind in kinds {
        let of_kind = pauses.iter().filter(|pause| pause.after == kind);
        let mut times: Vec<f64> = of_kind.map(|pause| pause.took.as_secs_f64()).collect();
        times.sort_by(f64::total_cmp);
        let (count, median, most) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("  {:<20} median {median:.2}, longest {most:.2}, of {count}", format!("{kind:?}"));
    }
    pauses.iter().map(|pause| pause.took).max().unwrap_or_default()
}

/// Keeps a fault in place for a while.
fn hold(time: Duration) {
    let end = Instant::now() + time;
    wait_until("a fault to run its time", || Instant::now() >= end);
}

fn announce(start: Instant, fault: impl std::fmt::Debug, target: &str) {
    println!("{:>7.1} s  {fault:?} {target}", start.elapsed().as_secs_f64());
}
