//! Who may log in to the NATS that orch runs.
//!
//! Permissions alone cannot guard the log: NATS checks neither a request's reply subject nor a
//! consumer's delivery subject against them. So the log has an account that exports nothing.

use orch_core::{Hash, State};

use crate::ClusterKey;

/// By which orch sees that NATS syncs.
const SETTINGS: &str = "$SYS.REQ.SERVER.PING.VARZ";

#[derive(Clone, Copy)]
pub(crate) enum User {
    Log,
    Publisher,
    System,
    /// Another node.
    Route,
    /// The servers, in the account of the token with this hash.
    Feeder(Hash),
}

impl User {
    /// Its name and password. The name has the number of the log's home, so that a server which
    /// has not heard of a move cannot take the new stream for the old one.
    pub(crate) fn login(self, key: &ClusterKey, home: u64) -> (String, String) {
        let role = match self {
            User::Log => "orch",
            User::Publisher => "publisher",
            User::System => "system",
            User::Route => "route",
            User::Feeder(token) => &format!("feeder-{}", orch_client::nats_user(token)),
        };
        let password = key.derive(&format!("orch NATS password of {role}, version 1"));
        (format!("{role}-{home}"), Hash(password).to_string())
    }
}

pub(super) fn render(key: &ClusterKey, state: &State, home: u64) -> String {
    let users = |user: User| {
        let (name, password) = user.login(key, home);
        format!("users: [{{user: {name:?}, password: {password:?}}}]")
    };
    let [log, events, system] = [User::Log, User::Publisher, User::System].map(users);
    let subscribers = super::subscribers::render(key, state, home);
    format!(
        r#"accounts {{
  LOG {{jetstream: enabled, {log}, imports: [{{service: {{account: SYS, subject: {SETTINGS:?}}}, to: "orch.nats.settings"}}]}}
  EVENTS {{jetstream: enabled, {events}}}
  SYS {{{system}, exports: [{{service: {SETTINGS:?}, response_type: stream, accounts: [LOG]}}]}}
{subscribers}}}
system_account: SYS
"#
    )
}
