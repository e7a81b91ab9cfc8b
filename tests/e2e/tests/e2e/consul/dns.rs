//! Consul's names, with dig.

use super::{Orch, offering};

pub(super) fn dig(orch: &Orch, question: &str) -> String {
    crate::discovery::dig(orch.dns, question)
}

#[test]
fn consuls_names_resolve_for_a_job_of_any_namespace() {
    let orch = Orch::up(&["--label", "datacenter=home"]);
    orch.submit(&offering("store", "{name: api, tags: [Blue, v1.2]}", "namespace: shop"));
    orch.submit(&offering("sick", "sick", "checks: [{tcp: http}]"));
    let port = orch.wait_for_list("catalog/service/api", 1)[0]["ServicePort"].clone();
    orch.wait_for_list("catalog/service/sick", 1);
    for name in [
        "api.service",
        "API.service.dc1",
        "api.service.home",
        "api.service.home.dc",
        "api.service.shop.ns.home.dc",
        "blue.api.service",
        "v1.2.api.service.home",
        "_api._tcp.service",
        "_api._blue.service.home",
        "_api._tcp",
    ] {
        assert_eq!(dig(&orch, &format!("+short {name}.consul")), "127.0.0.1", "{name}");
        let record = dig(&orch, &format!("+short {name}.consul SRV"));
        let target = record.strip_prefix(&format!("1 1 {port} ")).expect(&record);
        assert_eq!(dig(&orch, &format!("+short {target}")), "127.0.0.1", "{target}");
    }
    assert_eq!(dig(&orch, "+short a.node.consul"), "127.0.0.1");
    for (name, status) in [
        ("sick.service", "NXDOMAIN"),
        ("green.api.service", "NXDOMAIN"),
        ("api.service.mars", "NXDOMAIN"),
        ("api.service.lab.ns", "NXDOMAIN"),
        ("b.node", "NXDOMAIN"),
        ("api.query", "NXDOMAIN"),
        // A resolver may ask for each label in turn.
        ("home", "NOERROR"),
        ("service.home", "NOERROR"),
    ] {
        let answer = dig(&orch, &format!("{name}.consul"));
        assert!(answer.contains(status) && answer.contains("ANSWER: 0"), "{answer}");
    }
}

#[test]
fn with_consul_as_the_domain_orchs_own_names_keep_their_meaning() {
    let orch = Orch::up(&["--dns-domain", "consul"]);
    for (service, namespace) in [("web", "default"), ("web", "trial"), ("db", "shop")] {
        orch.submit(&offering(service, service, &format!("namespace: {namespace}")));
    }
    orch.wait_for_list("catalog/service/web", 2);
    orch.wait_for_list("catalog/service/db", 1);
    for name in
        ["web.service", "web.service.trial", "db.service.shop", "db.service", "db.service.dc1"]
    {
        assert_eq!(dig(&orch, &format!("+short {name}.consul SRV")).lines().count(), 1, "{name}");
    }
}
