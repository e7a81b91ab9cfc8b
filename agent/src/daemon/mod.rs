//! The agent's loop: it feeds the reconciler, and carries out its effects on the real host.

pub(crate) mod config;
pub(crate) mod fair_share;
mod folders;
pub(crate) mod identity;
mod link;
mod machine;
mod metrics;
mod output;
mod pressure;
mod questions;
mod survey;
mod task_metrics;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use folders::Folders;
pub use link::{Connector, Session};
use link::{LinkEvent, Outbox};
use machine::Machine;
use metrics::{Activity, Endpoint};
use orch_core::{
    HostInfo, Name, Report,
    model::limits::MAX_HOST_INFO_BYTES,
    protocol::session::{FromAgent, Hello},
};
use orch_reconciler::{
    Action, Claim, Reconciler, Settings,
    run::{News, RunEnd, RunEvent},
};
use pressure::{Overrun, Pressure};
use tokio::{sync::mpsc, time::MissedTickBehavior};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    AgentConfig, AgentError,
    checks::Prober,
    drivers::{Driver, DriverSettings, Drivers},
    host::{fingerprint, gpus::HostGpus},
    journal::{Journal, Past, Writer, receipts::Receipts},
    prepare::{Preparer, Storage},
    supervisor::{Processes, can_confine, doubt_output},
};

const MAX_QUEUED_LINK_EVENTS: usize = 256;
/// Reports past this are dropped, and the reconciler repeats them.
const MAX_QUEUED_REPORTS: usize = 65_536;
const MAX_REPORTS_PER_MESSAGE: usize = 256;
/// Where the packaged units find their tokens and keys.
const SETTINGS_FOLDER: &str = "/etc/orch";
const TIDY_EVERY: Duration = Duration::from_secs(5);

pub struct Agent {
    name: Name,
    info: Arc<HostInfo>,
    reconciler: Reconciler,
    machine: Machine,
    journal: Writer,
    past: Past,
    receipts: Receipts,
    /// Until the first update, hellos tell of no past.
    hides_past: bool,
    runs: mpsc::UnboundedReceiver<RunEvent>,
    outbox: Option<Outbox>,
    reports: VecDeque<Report>,
    reads: output::Reads,
    questions: questions::Questions,
    prober: Prober,
    preparer: Preparer,
    storage: Arc<Storage>,
    _upkeep: AbortOnDropHandle<()>,
    pressure: Pressure,
    endpoint: Option<Endpoint>,
    task_meter: task_metrics::TaskMeter,
    activity: Activity,
}

impl Agent {
    /// Locks the folder and reads its journal. Call it inside a Tokio runtime.
    pub fn open(config: AgentConfig) -> Result<Agent, AgentError> {
        let unusable = AgentError::folder(&config.dir);
        let dir = std::path::absolute(&config.dir).map_err(&unusable)?;
        let mut journal = Journal::open(&dir)?;
        let bind = |at| Endpoint::bind(at).map_err(|cause| AgentError::Metrics(at, cause));
        let endpoint = config.metrics.map(bind).transpose()?;
        crate::daemon::identity::remember(&dir, &config.name)?;
        let mut info = fingerprint::host_info(&config).map_err(AgentError::Inspect)?;
        let boot = fingerprint::boot().map_err(AgentError::Inspect)?;
        let gpus = if config.finds_gpus {
            HostGpus::find(&dir, boot, &mut info)
        } else {
            HostGpus::default()
        };
        if info.stored_bytes() > MAX_HOST_INFO_BYTES {
            return Err(AgentError::LabelsTooLarge(info.stored_bytes()));
        }
        if !can_confine() {
            info.attributes.insert(HostInfo::CANNOT_CONFINE.into(), "true".into());
        }
        let (opened, past) = (Processes::open(&dir.join("tasks")), Past::in_folder(&dir));
        let opened = opened.map_err(&unusable)?;
        let logins = config.docker.iter().filter_map(|it| it.config_file.clone());
        let private = config
            .private
            .iter()
            .cloned()
            .chain(logins)
            .chain([dir.clone(), SETTINGS_FOLDER.into()]);
        let settings = Settings {
            host: config.name.clone(),
            capacity: info.capacity,
            base_env: fingerprint::base_env(),
            variables: Arc::new(fingerprint::variables(&info)),
            gpus: gpus.files(&info).map(Arc::new),
            memory_bytes: opened.0.memory().map_or(info.capacity.memory_bytes, |it| it.total),
            private: private.filter_map(|path| path.canonicalize().ok()).collect(),
            boot,
            random: fingerprint::random(),
        };
        let traces = survey::traces(&opened.0, &mut journal, &past).map_err(&unusable)?;
        let groups = journal.claims().map(|claim| (claim.id(), claim.group()));
        let with = DriverSettings {
            host: config.name.to_string(),
            docker: config.docker.clone(),
            systemd: crate::drivers::has_systemd(),
        };
        let (drivers, runs) = Drivers::around(opened, &with, groups, &traces).map_err(&unusable)?;
        drivers.set_attributes(&mut info.attributes);
        let processes = drivers.processes().clone();
        let claimed = journal.claims().map(Claim::id).collect();
        let folders =
            Folders::find((&dir, settings.boot), &processes, &claimed, config.keep_output)
                .map_err(&unusable)?;
        let alive = traces.iter().filter(|(_, tasks)| tasks.values().any(|it| it.is_alive));
        let (storage, _upkeep) =
            Storage::open(&dir, alive.map(|(id, _)| *id).chain(claimed).collect());
        storage.set_attributes(&mut info.attributes);
        let mut info = Arc::new(info);
        gpus.withdraw_failed(&mut info);
        Ok(Agent {
            name: config.name.clone(),
            prober: Prober::new(info.attributes.get("host.address").and_then(|it| it.parse().ok())),
            preparer: Preparer::open(
                &dir,
                (config.volumes.clone(), storage.clone()),
                drivers.clone(),
                journal.claims(),
            ),
            pressure: Pressure::watch(&dir, drivers.clone(), folders.retention.clone()),
            task_meter: task_metrics::TaskMeter::new(drivers.clone(), config.metrics_tasks),
            info,
            reconciler: Reconciler::new(settings, journal.claims().cloned(), traces),
            storage,
            _upkeep,
            past,
            receipts: Receipts::in_folder(&dir),
            hides_past: false,
            machine: Machine { dir, processes, drivers, folders, gpus },
            journal: Writer::start(journal).map_err(&unusable)?,
            runs,
            outbox: None,
            reports: VecDeque::new(),
            reads: output::Reads::default(),
            questions: questions::Questions::default(),
            endpoint,
            activity: Activity::default(),
        })
    }

    /// Has it join a log that lacks the history of its tasks, which are then stopped.
    pub fn stop_unknown_tasks(&mut self) {
        self.hides_past = true;
    }

    /// Runs until `shutdown`, with or without a server, and leaves the tasks running.
    pub async fn run(
        mut self,
        connector: impl Connector,
        shutdown: CancellationToken,
    ) -> Result<(), AgentError> {
        let (events, inbox) = mpsc::channel(MAX_QUEUED_LINK_EVENTS);
        let link = AbortOnDropHandle::new(tokio::spawn(link::keep_connected(connector, events)));
        let result = shutdown.run_until_cancelled(self.serve(inbox)).await;
        drop(link);
        self.journal.close().await;
        result.unwrap_or(Ok(()))
    }

    async fn serve(&mut self, mut link: mpsc::Receiver<LinkEvent>) -> Result<(), AgentError> {
        use AgentError::PartStopped;
        let mut tidy = tokio::time::interval(TIDY_EVERY);
        tidy.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.step();
            let wake =
                self.reconciler.next_wake().map(|at| Duration::from(at.since(fingerprint::now())));
            let outbox = self.outbox.as_ref().filter(|_| !self.reports.is_empty());
            let to_server = outbox.map(|outbox| outbox.to_server.clone());
            tokio::select! {
                written = self.journal.finished() => {
                    self.activity.failed_saves += u64::from(written == Some(false));
                    self.reconciler.batch_finished(written.ok_or(PartStopped("journal"))?, fingerprint::now());
                }
                event = self.runs.recv() => self.on_run_event(event.ok_or(PartStopped("supervision"))?),
                news = self.preparer.news() => self.on_news(news),
                Some(Overrun { attempt, reason, message }) = self.pressure.overrun() => {
                    self.reconciler.overran(attempt, reason, message);
                }
                probed = self.prober.finished() => {
                    let (id, mut result) = probed.ok_or(PartStopped("health checks"))?;
                    if let Err(why) = &mut result {
                        self.preparer.secrets_of(id.attempt).scrub(why);
                    }
                    self.activity.checked(result.is_ok());
                    self.reconciler.probe_finished(id, result, fingerprint::now());
                }
                event = link.recv() => self.on_link_event(event.ok_or(PartStopped("connection"))?),
                Some(permit) = async { Some(to_server?.reserve_owned().await) } => match permit {
                    Ok(permit) => drop(permit.send(self.next_reports())),
                    Err(_closed) => self.reports.clear(),
                },
                () = async { tokio::time::sleep(wake.unwrap_or_default()).await }, if wake.is_some() => {}
                Some(reply) = Endpoint::asked(&mut self.endpoint) => drop(reply.send(self.vitals())),
                () = self.storage.attributes_changed() => self.follow_drivers(),
                _ = tidy.tick() => self.tidy(),
            }
            // All that is waiting joins this step, and so shares its sync and its message.
            for _ in 0..link.len() {
                link.try_recv().into_iter().for_each(|event| self.on_link_event(event));
            }
            while let Ok(event) = self.runs.try_recv() {
                self.on_run_event(event);
            }
        }
    }

    fn on_news(&mut self, mut news: News) {
        if let Some((attempt, why)) = news.message_mut() {
            self.preparer.secrets_of(attempt).scrub(why);
        }
        self.reconciler.files_changed(news, fingerprint::now());
    }

    fn on_run_event(&mut self, mut event: RunEvent) {
        if let RunEvent::Preparing { id, message }
        | RunEvent::Ended { id, end: RunEnd::StartFailed { message, .. } } = &mut event
        {
            self.preparer.secrets_of(id.attempt).scrub(message);
        }
        if let RunEvent::Started { id, .. } | RunEvent::Ended { id, .. } = event {
            let measures = self.machine.drivers.measures(id);
            measures.into_iter().for_each(|it| self.reconciler.run_measured(id, it));
        }
        self.pressure.run_changed(&event);
        if let RunEvent::Ended { id, end: RunEnd::SupervisorDied } = &event {
            doubt_output(&self.machine.processes.task_dir(id.attempt, id.task));
        }
        self.preparer.run_changed(&event);
        self.reconciler.run_changed(event, fingerprint::now());
    }

    fn step(&mut self) {
        let effects = self.reconciler.step(fingerprint::now(), &self.machine);
        self.machine.folders.keep(&effects.released);
        self.past.add(effects.released);
        if let Some(batch) = effects.batch {
            self.journal.write(batch);
        }
        effects.reports.iter().for_each(|report| self.activity.reported(report));
        let room = MAX_QUEUED_REPORTS - self.reports.len();
        self.reports.extend(effects.reports.into_iter().take(room));
        for action in effects.actions {
            match action {
                Action::Launch(launch) => {
                    self.activity.launches += 1;
                    self.reconciler
                        .claim(launch.id.attempt)
                        .into_iter()
                        .for_each(|it| self.pressure.arrived(it));
                    let recipe = self.reconciler.recipe(launch.id, &self.machine);
                    self.preparer.launch(launch, recipe);
                }
                Action::Adopt(run) => {
                    if let Some(claim) = self.reconciler.claim(run.attempt) {
                        self.machine.drivers.expect(run.attempt, claim.group());
                        self.pressure.arrived(claim);
                    }
                    self.preparer.adopt(run, self.reconciler.recipe(run, &self.machine));
                }
                Action::Stop(run) => self.preparer.stop(run),
                Action::Warn(run, signal) => self.machine.drivers.warn(run, signal),
                Action::Kill(run) => drop(tokio::spawn(self.machine.drivers.kill(run))),
                Action::Ended(attempt) => {
                    self.pressure.left(attempt);
                    self.machine.drivers.attempt_ended(attempt);
                    self.preparer.attempt_ended(attempt);
                    self.reads.attempt_ended(attempt);
                }
                Action::Released(attempt) => {
                    // It may have ended under an earlier agent.
                    self.pressure.left(attempt);
                    self.machine.drivers.attempt_ended(attempt);
                    self.preparer.attempt_ended(attempt);
                }
                Action::Forgotten(attempt) => self.forget_unclaimed(attempt),
                Action::RenewLease(end) => {
                    let since_boot = Duration::from_millis(end.0);
                    if let Err(error) = self.machine.processes.set_lease_end(since_boot) {
                        tracing::error!("cannot renew the lease, so its tasks will stop: {error}");
                    }
                }
                Action::SetDeadline { attempt, tasks, at } => {
                    let since_boot = Duration::from_millis(at.0);
                    if let Err(error) =
                        self.machine.processes.set_deadline(attempt, &tasks, since_boot)
                    {
                        tracing::error!("cannot pass on the new time limit of {attempt}: {error}");
                    }
                }
                Action::Probe(order) => {
                    let secrets = self.preparer.secrets_of(order.id.attempt);
                    self.prober.start(order, secrets, &self.machine.drivers);
                }
                Action::Preflight(attempt, version) => {
                    let folder = self.preparer.next_preflight_folder();
                    self.preparer.preflight(
                        attempt,
                        version,
                        self.reconciler.preflight_recipes(attempt, &folder),
                    );
                }
                Action::Reconnect => self.close_session(),
            }
        }
    }

    fn next_reports(&mut self) -> FromAgent {
        let count = self.reports.len().min(MAX_REPORTS_PER_MESSAGE);
        FromAgent::Reports(self.reports.drain(..count).collect())
    }

    fn on_link_event(&mut self, event: LinkEvent) {
        match (event, &self.outbox) {
            (LinkEvent::Opened(outbox, hello), _) => {
                self.outbox = Some(outbox);
                self.activity.sessions += 1;
                let (cursor, mut attempts) = self.reconciler.session_opened(fingerprint::now());
                attempts.retain(|_| !self.hides_past);
                let receipt = self.receipts.last().filter(|_| !self.hides_past);
                let (host, info) = (self.name.clone(), self.info.clone());
                let _ = hello.send(Hello { host, info, cursor, attempts, receipt });
            }
            (LinkEvent::Closed, _) => self.close_session(),
            (LinkEvent::Recall(question), Some(outbox)) => {
                if !self.past.is_answering() {
                    self.preparer.tell_of_volumes(&outbox.to_server);
                }
                let page = self.past.answer(&question, || self.reconciler.recollections());
                // If it is dropped, the server falls silent and the next session starts over.
                let _ = outbox.to_server.try_send(FromAgent::Recalled(page));
            }
            (LinkEvent::Update(update), Some(outbox)) => {
                self.preparer.session_is_open(&outbox.to_server);
                self.receipts.keep(update.receipt);
                self.hides_past = false;
                if let Err(error) = self.reconciler.slice_updated(&update) {
                    tracing::error!("{error}");
                    self.close_session();
                }
            }
            (LinkEvent::Lease { sent, duration }, Some(_)) => {
                self.reconciler.lease_granted(sent, duration, fingerprint::now());
            }
            (LinkEvent::ReadOutput { request, read }, Some(outbox)) => {
                let has_ended = self.machine.folders.has_ended(read.attempt, &self.reconciler);
                let processes = &self.machine.processes;
                self.reads.serve((request, read), has_ended, processes, &outbox.to_server);
            }
            (LinkEvent::Found(watch, found), Some(_)) => {
                self.preparer.found(watch, found, self.reconciler.generation());
            }
            (LinkEvent::Volumes(update), Some(outbox)) => {
                self.preparer.volumes_updated(update, &outbox.to_server);
            }
            (LinkEvent::NamedVolume(duties), Some(_)) => self.storage.duties_changed(*duties),
            (LinkEvent::Disk { attempt, offset, piece }, Some(_)) => {
                self.storage.disk_read(attempt, offset, piece)
            }
            (LinkEvent::Ask { request, question }, Some(outbox)) => {
                let (asked, drivers) = ((request, question), &self.machine.drivers);
                let reconciler = (&mut self.reconciler, fingerprint::now());
                self.questions.serve(asked, reconciler, drivers, &outbox.to_server);
            }
            (_of_a_session_given_up, None) => {}
        }
    }

    fn close_session(&mut self) {
        self.outbox = None;
        self.reports.clear();
        self.reads = output::Reads::default();
        self.past.session_closed();
        self.preparer.session_closed();
        self.reconciler.session_closed();
    }

    /// A server learns a host's attributes from its hello, so a change takes a new session.
    fn follow_drivers(&mut self) {
        let mut attributes = self.info.attributes.clone();
        self.machine.drivers.set_attributes(&mut attributes);
        self.storage.set_attributes(&mut attributes);
        if attributes != self.info.attributes {
            Arc::make_mut(&mut self.info).attributes = attributes;
            self.close_session();
        }
    }

    fn tidy(&mut self) {
        self.follow_drivers();
        if self.machine.gpus.withdraw_failed(&mut self.info) {
            self.close_session();
        }
        self.reads.forget_unwatched();
        self.questions.tidy();
        self.machine.folders.tidy(&self.reconciler, self.reads.being_read());
    }
}
