//! Wrong clocks for single daemons, through libfaketime.

use std::{fs, net::Ipv4Addr, path::PathBuf, process::Command};

use super::{Loopback, Sandbox, Site, nats::cache_path, skip};

const LIBRARY: &str = "libfaketime/libfaketimeMT.so.1";

/// Each server has a clock of its own, which can be set while it runs.
#[derive(Clone)]
pub struct Clocks(PathBuf);

impl Clocks {
    /// None if the test is to be skipped.
    pub fn new(sandbox: &Sandbox) -> Option<Self> {
        let is_there = cache_path(LIBRARY).exists();
        if !is_there {
            skip("libfaketime");
        }
        is_there.then(|| Clocks(sandbox.root().to_owned()))
    }

    /// To an offset such as `+400d`.
    pub fn set(&self, server: &str, offset: &str) {
        let new = self.0.join("new.clock");
        fs::write(&new, offset).unwrap();
        fs::rename(new, self.file(server)).unwrap();
    }

    fn file(&self, server: &str) -> PathBuf {
        self.0.join(format!("{server}.clock"))
    }
}

impl Site for Clocks {
    fn add(&self, name: &str) -> Ipv4Addr {
        Loopback.add(name)
    }

    fn enter(&self, name: &str, command: &mut Command) {
        if name.starts_with("server") {
            if !self.file(name).exists() {
                self.set(name, "+0");
            }
            command.env("LD_PRELOAD", cache_path(LIBRARY));
            command.env("FAKETIME_TIMESTAMP_FILE", self.file(name));
            command.envs(
                ["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|it| (it, "1")),
            );
        }
    }
}
