//! Servers that join and are removed. They exist only in the log.

use orch_core::{ClusterMember, Command, Name, State};

/// It draws nothing, so it leaves the rest of a seed's run as it was.
pub(crate) fn command(state: &State) -> Option<Command> {
    let turn = state.next_seq();
    let name = Name::new(&format!("member-{}", turn / 16 % 4)).expect("it is plain");
    match turn % 16 {
        0 => {
            let (id, host) = (turn as u32, name.to_string());
            let member = ClusterMember { name, id, host, port: 1, nats_port: 2, route_port: 3 };
            Some(Command::AdmitServer { member: member.into(), founder: None })
        }
        1 => {
            let server = state.members().next()?.name.clone();
            let live = state.members().map(|it| it.name.clone()).filter(|it| *it != name);
            Some(Command::RemoveServer { server, live: live.collect() })
        }
        _ => None,
    }
}
