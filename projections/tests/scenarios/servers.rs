use orch_core::{ClusterMember, Command, MAX_CLUSTER_MEMBERS};

use crate::cluster::{Cluster, name};

fn member(of: &str, id: u32, host: &str) -> Box<ClusterMember> {
    let (name, host) = (name(of), host.into());
    Box::new(ClusterMember { name, id, host, port: 7400, nats_port: 4222, route_port: 6222 })
}

/// The refusal, or else the members' names and IDs afterwards.
fn outcome(cluster: &mut Cluster, command: Command) -> String {
    match cluster.request(None, command) {
        Ok(_) => cluster.state().members().map(|it| format!("{}{} ", it.name, it.id)).collect(),
        Err(refusal) => refusal.message,
    }
}

fn admit(cluster: &mut Cluster, member: Box<ClusterMember>) -> String {
    outcome(cluster, Command::AdmitServer { member, founder: None })
}

fn with_members(names: &str) -> Cluster {
    let mut cluster = Cluster::of(&[]);
    names.split(' ').for_each(|it| drop(admit(&mut cluster, member(it, 1, it))));
    cluster
}

#[test]
fn a_name_or_an_address_passes_only_to_a_server_that_has_both() {
    let cluster = &mut with_members("a b");
    assert!(admit(cluster, member("b", 2, "elsewhere")).contains("orch cluster remove b"));
    assert!(admit(cluster, member("c", 2, "b")).contains("has a server named b at b:7400"));
    assert_eq!(admit(cluster, member("b", 2, "b")), "a1 b2 ");
    assert_eq!(admit(cluster, member("b", 2, "moved")), "a1 b2 ");
    let full = &mut with_members("a b c d e f g");
    assert!(admit(full, member("h", 1, "h")).contains(&format!("{MAX_CLUSTER_MEMBERS} servers")));
    assert!(admit(full, member("g", 2, "g")).ends_with("f1 g2 "));
}

#[test]
fn a_restored_server_that_is_joined_forgets_the_members_of_its_backup_once() {
    let cluster = &mut with_members("a b c");
    let join =
        |of| Command::AdmitServer { member: member(of, 2, of), founder: Some(member("a", 2, "a")) };
    assert_eq!(outcome(cluster, join("b")), "a2 b2 ");
    assert_eq!(outcome(cluster, join("d")), "a2 b2 d2 ");
}

#[test]
fn a_server_is_removed_only_if_most_of_the_rest_are_up() {
    let remove = |members: &str, live: &str| {
        let live = live.split_whitespace().map(name).collect();
        outcome(&mut with_members(members), Command::RemoveServer { server: name("a"), live })
    };
    assert!(remove("a", "a").contains("only server"));
    assert_eq!(remove("a b", "b"), "b1 ");
    assert_eq!(remove("a b c", "b c"), "b1 c1 ");
    assert!(remove("a b c", "a b").ends_with("First bring back or remove c"));
    assert_eq!(remove("a b c d", "b c"), "b1 c1 d1 ");
    assert!(remove("a b c d e", "a b c").ends_with("remove d and e"));
    assert!(remove("b c", "b c").contains("no server named a"));
}
