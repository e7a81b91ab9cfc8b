//! A whole agent with real tasks. The test plays the server's part.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use libtest_mimic::{Arguments, Trial};
use orch_agent::{Agent, AgentConfig, AgentError, Connector, Session};
use orch_core::{
    AttemptId, AttemptStatus, Generation, InstanceState, Millis, Name, Refusal, Report,
    protocol::{
        feed::{Cursor, FeedEvent, FeedUpdate, Placement},
        session::{FromAgent, Hello, OutputChunk, OutputRead, OutputStream, ToAgent},
    },
    spec::{JobKind, JobSpec},
};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

const ATTEMPT: AttemptId = AttemptId { seq: 5, generation: Generation(1) };
const PATIENCE: Duration = Duration::from_secs(60);

fn main() {
    orch_agent::run_helper_if_asked();
    let trials = vec![
        trial("a_task_and_its_result_outlive_the_agent", a_task_and_its_result_outlive_the_agent),
        trial("a_read_waits_for_an_attempt_to_come", a_read_waits_for_an_attempt_to_come),
        trial("a_silent_server_is_given_up", a_silent_server_is_given_up),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trial(name: &str, test: impl AsyncFnOnce(&Path) + Send + 'static) -> Trial {
    Trial::test(name, || {
        let dir = tempfile::tempdir()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(async { tokio::time::timeout(PATIENCE, test(dir.path())).await })?)
    })
}

async fn a_task_and_its_result_outlive_the_agent(dir: &Path) {
    // The task also ends if a failed test removes the folder.
    let hold = dir.join("hold");
    fs::write(&hold, "").unwrap();
    let script = format!(
        "echo $ORCH_JOB${{CARGO_PKG_NAME}}; while [ -e '{}' ]; do sleep 0.02; done; exit 7",
        hold.display()
    );
    let mut first = Running::start(dir);
    let (mut server, _) = first.accept().await;
    server.send(assign(&script)).await;
    let running = server.status(InstanceState::Running).await;
    first.stop().await;

    let mut second = Running::start(dir);
    let (mut server, hello) = second.accept().await;
    assert_eq!(hello.attempts.iter().map(|(id, _)| *id).collect::<Vec<_>>(), [ATTEMPT]);
    server.send(assign(&script)).await;
    assert_eq!(server.status(InstanceState::Running).await, running);
    fs::remove_file(&hold).unwrap();
    assert_eq!(server.status(InstanceState::Failed).await.exit_code, Some(7));
    server.send(read(ATTEMPT, 0)).await;
    let chunk = server.chunk().await.unwrap();
    assert_eq!((&chunk.bytes[..], chunk.ended), (&b"job\n"[..], true));
    second.stop().await;
}

async fn a_read_waits_for_an_attempt_to_come(dir: &Path) {
    let mut agent = Running::start(dir);
    let (mut server, _) = agent.accept().await;
    server.send(read(ATTEMPT, 0)).await;
    server.send(assign("echo hi")).await;
    assert_eq!(server.chunk().await.unwrap().bytes, "hi\n");
    server.send(read(ATTEMPT, 3)).await;
    assert!(server.chunk().await.unwrap().ended);
    server.send(read(AttemptId { seq: 1, ..ATTEMPT }, 0)).await;
    let refusal = server.chunk().await.unwrap_err();
    assert_eq!(refusal.kind, orch_core::RefusalKind::NotFound);
    assert!(refusal.message.contains("cleaned up"));
    agent.stop().await;
}

async fn a_silent_server_is_given_up(dir: &Path) {
    let mut agent = Running::start(dir);
    let (mut silent, hello) = agent.accept().await;
    assert!(hello.info.capacity.memory_bytes > 0 && hello.info.attributes.contains_key("cpu.arch"));
    let Some(FromAgent::Heartbeat { sent_ms }) = silent.from_agent.recv().await else {
        panic!("no heartbeat followed the hello");
    };
    silent.send(ToAgent::Lease { sent_ms, duration: Millis(100) }).await;
    assert_eq!(agent.accept().await.1, hello);
    while silent.from_agent.recv().await.is_some() {}
    agent.stop().await;
}

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn assign(script: &str) -> ToAgent {
    let command = ["sh", "-c", script].map(String::from).into();
    let spec = JobSpec::of_one_task(name("job"), JobKind::Batch, command);
    let (spec_hash, group, ports) = (spec.hash(), name("job"), BTreeMap::new());
    let placement = Placement {
        attempt: ATTEMPT,
        spec_hash,
        group,
        index: 0,
        ports,
        devices: vec![],
        address: None,
        item: vec![],
    };
    ToAgent::Update(FeedUpdate {
        reset: true,
        cursor: Cursor { generation: ATTEMPT.generation, next_seq: ATTEMPT.seq + 1 },
        specs: [(spec_hash, Arc::new(spec))].into(),
        events: vec![FeedEvent::Scheduled(placement)],
        ..FeedUpdate::default()
    })
}

fn read(attempt: AttemptId, offset: u64) -> ToAgent {
    let (stream, wait) = (OutputStream::Stdout, Millis::seconds(60));
    ToAgent::ReadOutput { request: 1, read: OutputRead { attempt, task: 0, stream, offset, wait } }
}

struct Running {
    sessions: mpsc::Receiver<Server>,
    shutdown: CancellationToken,
    run: JoinHandle<Result<(), AgentError>>,
}

impl Running {
    fn start(dir: &Path) -> Running {
        let config = AgentConfig {
            networks: Vec::new(),
            private: Vec::new(),
            keep_output: std::time::Duration::MAX,
            address: None,
            taints: Default::default(),
            devices: Default::default(),
            finds_gpus: false,
            volumes: Vec::new(),
            dir: dir.join("agent"),
            name: name("a"),
            labels: BTreeMap::new(),
            cpu_millis: None,
            memory_bytes: None,
            docker: None,
            metrics: None,
            metrics_tasks: 0,
        };
        let ((door, sessions), shutdown) = (mpsc::channel(1), CancellationToken::new());
        let run = tokio::spawn(Agent::open(config).unwrap().run(Door(door), shutdown.clone()));
        Running { sessions, shutdown, run }
    }

    async fn accept(&mut self) -> (Server, Hello) {
        let mut server = self.sessions.recv().await.unwrap();
        let Some(FromAgent::Hello(hello)) = server.from_agent.recv().await else {
            panic!("the session did not start with a hello");
        };
        (server, hello)
    }

    async fn stop(self) {
        self.shutdown.cancel();
        self.run.await.unwrap().unwrap();
    }
}

struct Door(mpsc::Sender<Server>);

impl Connector for Door {
    async fn connect(&mut self) -> Result<Session, Refusal> {
        let ((to_server, from_agent), (to_agent, from_server)) =
            (mpsc::channel(8), mpsc::channel(8));
        let _ = self.0.send(Server { to_agent, from_agent }).await;
        Ok(Session { to_server, from_server })
    }
}

struct Server {
    to_agent: mpsc::Sender<ToAgent>,
    from_agent: mpsc::Receiver<FromAgent>,
}

impl Server {
    async fn send(&self, message: ToAgent) {
        self.to_agent.send(message).await.unwrap();
    }

    /// Answers heartbeats until a message is the one wanted.
    async fn until<T>(&mut self, wanted: impl Fn(FromAgent) -> Option<T>) -> T {
        loop {
            let message = self.from_agent.recv().await.expect("the session lasts");
            if let FromAgent::Heartbeat { sent_ms } = message {
                self.send(ToAgent::Lease { sent_ms, duration: Millis::seconds(600) }).await;
            } else if let Some(found) = wanted(message) {
                return found;
            }
        }
    }

    async fn status(&mut self, state: InstanceState) -> AttemptStatus {
        let in_state = |report| match report {
            Report::Status { status, .. } if status.state == state => Some(status),
            _ => None,
        };
        self.until(|message| match message {
            FromAgent::Reports(reports) => reports.into_iter().find_map(in_state),
            _ => None,
        })
        .await
    }

    async fn chunk(&mut self) -> Result<OutputChunk, orch_core::Refusal> {
        self.until(|message| match message {
            FromAgent::Output { chunk, .. } => Some(chunk),
            _ => None,
        })
        .await
    }
}
