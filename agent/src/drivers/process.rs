//! Tasks that are processes of the host.

use std::io;

use futures_util::future::BoxFuture;
use orch_reconciler::run::{Launch, Measures, RunId};

use super::{Driver, Exec, Execution, Usage};
use crate::supervisor::{Processes, Reload};

impl Driver for Processes {
    fn launch(&self, launch: Launch) {
        Processes::launch(self, launch);
    }

    fn adopt(&self, id: RunId) {
        Processes::adopt(self, id);
    }

    fn stop(&self, id: RunId) {
        Processes::stop(self, id);
    }

    fn signal(&self, id: RunId, reload: Reload) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(std::future::ready(self.signal_task(id, reload)))
    }

    fn kill(&self, id: RunId) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(std::future::ready(self.kill_task(id)))
    }

    fn exec(&self, id: RunId, exec: Exec) -> BoxFuture<'static, io::Result<Execution>> {
        Box::pin(self.clone().exec_beside(id, exec, None))
    }

    fn measures(&self, id: RunId) -> Option<Measures> {
        self.noted_measures(id)
    }

    fn usage(&self, id: RunId) -> BoxFuture<'static, Option<Usage>> {
        let processes = self.clone();
        Box::pin(
            async move { tokio::task::spawn_blocking(move || processes.measure(id)).await.ok()? },
        )
    }
}
