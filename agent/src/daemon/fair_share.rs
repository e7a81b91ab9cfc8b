//! Bounds some work for each namespace, so that one with slow work holds up no other.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use orch_core::Name;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;

pub(crate) struct Turns {
    at_once: usize,
    in_use: Mutex<BTreeMap<Name, Arc<Semaphore>>>,
}

impl Turns {
    pub(crate) const fn new(at_once: usize) -> Self {
        Turns { at_once, in_use: Mutex::new(BTreeMap::new()) }
    }

    pub(crate) async fn take(&self, namespace: &Name) -> OwnedSemaphorePermit {
        let own = {
            let mut in_use = lock(&self.in_use);
            in_use.retain(|_, turns| Arc::strong_count(turns) > 1);
            let new = || Semaphore::new(self.at_once).into();
            in_use.entry(namespace.clone()).or_insert_with(new).clone()
        };
        own.acquire_owned().await.expect("it is never closed")
    }
}
