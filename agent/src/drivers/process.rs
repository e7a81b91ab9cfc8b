//! Tasks that are processes of the host.

use std::io;

use futures_util::future::BoxFuture;
use orch_core::spec::Signal;

use super::{Driver, Exec, Execution, Usage, refusal};
use crate::process::{Launch, Processes, RunId};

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

    fn signal(&self, _id: RunId, _signal: Signal) -> BoxFuture<'static, io::Result<()>> {
        refusal("the process driver cannot send signals".into())
    }

    fn exec(&self, _id: RunId, _exec: Exec) -> BoxFuture<'static, io::Result<Execution>> {
        refusal("the process driver cannot run commands".into())
    }

    fn usage(&self, _id: RunId) -> BoxFuture<'static, Option<Usage>> {
        Box::pin(async { None })
    }
}
