//! Runs a server, and starts it again within this process when its log moves.
//!
//! Each run has a tokio runtime of its own, so nothing of it is left to hold the data folder. The
//! listening sockets and NATS last, so a client only waits for a moment.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use orch_client::{Address, Token};
use tokio::{
    runtime::Builder,
    sync::watch,
    task::{JoinHandle, spawn_blocking},
};
use tokio_util::sync::CancellationToken;

use crate::{
    LocalAgents, Server, ServerConfig, ServerError,
    http::{ports::Ports, socket::KeptSocket},
    membership::{
        Next,
        joining::{self, Join},
        moves, recovery,
        seat::Seat,
    },
    nats::{self, process::NatsProcess},
};

/// For a run's background work to end.
const END_GRACE: Duration = Duration::from_secs(5);

/// What outlasts a run.
#[derive(Default)]
pub(crate) struct Lasting {
    pub ports: Ports,
    pub socket: KeptSocket,
    pub nats: NatsProcess,
    /// Whether an agent runs in this process.
    pub has_agent: bool,
    agents_token: Mutex<Option<Token>>,
}

impl Lasting {
    pub(crate) fn hand_to_agent(&self, token: Option<Token>) {
        *self.agents_token.lock().unwrap_or_else(PoisonError::into_inner) = token;
    }

    /// Clients are refused from now on, and turn to other servers.
    pub(crate) fn stop_listening(&self) {
        self.ports.close();
        self.socket.close();
    }
}

/// How the agent in this process reaches a server.
#[derive(Clone)]
pub enum AgentsWay {
    /// The server is starting.
    Wait,
    Local(LocalAgents),
    /// The server has been removed from its cluster. The token is for a host that has yet to join.
    Remote {
        servers: Vec<Address>,
        token: Option<Token>,
    },
}

pub struct Supervisor {
    way: watch::Receiver<AgentsWay>,
    ended: JoinHandle<Result<(), ServerError>>,
}

impl Supervisor {
    /// Joins if it has to, and returns once the server has started, or was told to stop. With an
    /// agent, a server that has been removed ends without an error.
    pub async fn start(
        config: ServerConfig,
        join: Option<Join>,
        has_agent: bool,
        shutdown: CancellationToken,
    ) -> Result<Self, ServerError> {
        let (tell, mut way) = watch::channel(AgentsWay::Wait);
        let lasting = Arc::new(Lasting { has_agent, ..Lasting::default() });
        let runs = Runs { config, join, lasting, way: tell, shutdown };
        let mut ended = spawn_blocking(move || runs.repeat());
        if way.wait_for(|way| !matches!(way, AgentsWay::Wait)).await.is_err() {
            (&mut ended).await??;
            ended = tokio::spawn(async { Ok(()) });
        }
        Ok(Supervisor { way, ended })
    }

    pub fn agents_way(&self) -> watch::Receiver<AgentsWay> {
        self.way.clone()
    }

    pub async fn ended(self) -> Result<(), ServerError> {
        self.ended.await?
    }
}

struct Runs {
    config: ServerConfig,
    join: Option<Join>,
    lasting: Arc<Lasting>,
    way: watch::Sender<AgentsWay>,
    shutdown: CancellationToken,
}

impl Runs {
    fn repeat(self) -> Result<(), ServerError> {
        let ended = loop {
            match on_own_runtime(self.run()) {
                Ok(Some(Next::Restart)) => {}
                Ok(Some(Next::Move(what))) => self.move_log(what),
                ended => break ended,
            }
        };
        self.lasting.stop_listening();
        self.lasting.nats.stop();
        ended.map(drop)
    }

    fn move_log(&self, what: moves::Move) {
        let data_dir = &self.config.data_dir;
        match on_own_runtime(moves::carry_out(data_dir, what)) {
            Ok(Some(old_home)) => {
                self.lasting.nats.stop();
                drop(std::fs::remove_dir_all(nats::store_of(data_dir, old_home)));
            }
            Ok(None) => {}
            Err(error) => tracing::error!("cannot move the log, which stays where it is: {error}"),
        }
    }

    /// None if it is the last.
    async fn run(&self) -> Result<Option<Next>, ServerError> {
        let Runs { config, lasting, shutdown, .. } = self;
        let Some(seat) = shutdown.run_until_cancelled(self.take_seat()).await.transpose()? else {
            return Ok(None);
        };
        if let Some(seat) = seat.as_ref().filter(|seat| seat.is_removed()) {
            return self.leave(seat).map(|()| None);
        }
        let server = Server::start_in(config.clone(), seat, lasting.clone()).await?;
        self.way.send_replace(AgentsWay::Local(server.local_agents()));
        let next = server.run_until_next(shutdown.clone()).await;
        self.way.send_replace(AgentsWay::Wait);
        next
    }

    async fn take_seat(&self) -> Result<Option<Seat>, ServerError> {
        recovery::after_restore(&self.config.data_dir).await?;
        let seat = Seat::read(&self.config.data_dir)?;
        let is_new = |join: &&Join| match (&seat, &join.token) {
            (None, _) => true,
            (Some(seat), Some(token)) => {
                seat.is_removed() && seat.joined_with != Some(token.secret_hash())
            }
            (Some(_), None) => false,
        };
        let Some(join) = self.join.as_ref().filter(is_new) else { return Ok(seat) };
        self.lasting.nats.stop();
        joining::join(&self.config, join, &self.lasting).await?;
        Ok(Seat::read(&self.config.data_dir)?)
    }

    fn leave(&self, seat: &Seat) -> Result<(), ServerError> {
        if !self.lasting.has_agent {
            return Err(ServerError::Removed);
        }
        let servers = seat.others().iter().flat_map(|member| member.address().parse()).collect();
        let token = self.lasting.agents_token.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.way.send_replace(AgentsWay::Remote { servers, token });
        Ok(())
    }
}

/// Whatever `work` has spawned ends with it.
fn on_own_runtime<T>(work: impl Future<Output = Result<T, ServerError>>) -> Result<T, ServerError> {
    let runtime = Builder::new_multi_thread().enable_all().build().map_err(ServerError::Threads)?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(END_GRACE);
    result
}
