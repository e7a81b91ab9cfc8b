//! Who may read what.

use orch_harness::{curl, wait_until};
use serde_json::json;

use super::{Orch, offering};

const ANY: &str = "admin deploy read discovery metrics one-job keys values";
const DISCOVERY: &str = "admin deploy read discovery";
const KEYS: &str = "admin deploy read keys values";
const VALUES: &str = "admin values";

/// Each route, what fills it in, and who may call it so.
const ALLOWED: [(&str, &str, &str); 19] = [
    ("/v1/agent/self", "", ANY),
    ("/v1/status/leader", "", ANY),
    ("/v1/status/peers", "", ANY),
    ("/v1/catalog/datacenters", "", DISCOVERY),
    ("/v1/catalog/nodes", "", DISCOVERY),
    ("/v1/catalog/node/{*name}", "a", DISCOVERY),
    ("/v1/catalog/node-services/{*name}", "a", DISCOVERY),
    ("/v1/catalog/services", "", DISCOVERY),
    ("/v1/catalog/service/{*name}", "web", DISCOVERY),
    ("/v1/health/node/{*name}", "a", DISCOVERY),
    ("/v1/health/checks/{*name}", "web", DISCOVERY),
    ("/v1/health/service/{*name}", "web", DISCOVERY),
    ("/v1/health/state/{*name}", "any", DISCOVERY),
    ("/v1/kv/", "?keys", KEYS),
    ("/v1/kv/", "?recurse", VALUES),
    ("/v1/kv/{*name}", "key", VALUES),
    ("/v1/kv/{*name}", "key?raw", VALUES),
    ("/v1/kv/{*name}", "key?recurse", VALUES),
    ("/v1/kv/{*name}", "key?keys&recurse&raw", KEYS),
];

fn filled(route: &str, rest: &str) -> String {
    route.replace("{*name}", "") + rest
}

#[test]
fn every_route_of_consuls_lets_in_exactly_those_whom_it_should() {
    let mut listed = ALLOWED.map(|(route, ..)| route).to_vec();
    listed.dedup();
    assert_eq!(orch_server::consul_route_list(), listed, "say in ALLOWED who may call a new route");
    let orch = Orch::up(&[]);
    orch.set_secret("key", "hunter2");
    let callers = [
        ("admin", orch.admin.clone()),
        ("deploy", orch.token("deploy", &[])),
        ("read", orch.token("read", &[])),
        ("discovery", orch.token("read", &["--allow", "discovery"])),
        ("metrics", orch.token("read", &["--allow", "metrics"])),
        ("one-job", orch.token("deploy", &["--job", "web"])),
        ("keys", orch.token("deploy", &["--allow", "secrets"])),
        ("values", orch.token("deploy", &["--allow", "secrets", "--show-secrets"])),
        ("agent", orch.token("agent", &[])),
        ("host", crate::security::credential_for(&orch, "b").to_string()),
        ("revoked", orch.token("admin", &[])),
        ("expired", orch.token("admin", &["--ttl", "1ms"])),
        ("nonsense", "nonsense".into()),
        ("nobody", String::new()),
    ];
    orch.ok(&["token", "revoke", &callers[10].1]);
    wait_until("the token to expire", || {
        orch.call("GET /v1/status/peers", &callers[11].1).status == 403
    });

    let before = orch.seq();
    for (route, rest, allowed) in ALLOWED {
        let path = filled(route, rest);
        for (who, token) in &callers {
            let reply = orch.call(&format!("GET {path}"), token);
            let is_allowed = allowed.split(' ').any(|one| one == *who);
            let is_hidden = rest.ends_with("?recurse") && ANY.split(' ').any(|one| one == *who);
            let refused = if is_hidden { 404 } else { 403 };
            assert_eq!(
                reply.status,
                if is_allowed { 200 } else { refused },
                "{path} by {who}: {reply:?}"
            );
            let shows_value = ["hunter2", "aHVudGVyMg"].iter().any(|it| reply.body.contains(it));
            assert_eq!(shows_value, is_allowed && allowed == VALUES, "{path} by {who}");
        }
        assert_eq!(orch.call(&format!("PUT {path}"), &orch.admin).status, 501, "{path}");
    }
    assert_eq!(orch.call("GET /v1/nothing", "").status, 403);
    assert_eq!(orch.seq(), before);

    let url = format!("http://{}/v1/catalog/nodes", orch.api);
    curl(&[&format!("{url}?token={}", orch.admin)]).ok();
    curl(&["-H", &format!("Authorization: Bearer {}", orch.admin), &url]).ok();
}

#[test]
fn a_token_of_one_namespace_finds_nothing_of_another_on_any_route() {
    let orch = Orch::up(&[]);
    orch.submit(&offering("web", "{tags: [theirs]}", "checks: [{tcp: http}]"));
    orch.submit(&offering("web", "{tags: [ours]}", "namespace: shop"));
    orch.set_secret("key-of-theirs", "theirs");
    orch.wait_for_list("catalog/service/web", 2);
    let token = orch.token("deploy", &["--namespace", "shop", "--show-secrets"]);
    for (route, rest, _) in ALLOWED.into_iter().filter(|(.., allowed)| *allowed != ANY) {
        let path = filled(route, rest);
        let more =
            |query| format!("GET {path}{}{query}", if path.contains('?') { '&' } else { '?' });
        for query in ["", "ns=*", "ns=shop"] {
            let reply = orch.call(&more(query), &token);
            assert!(
                [200, 404].contains(&reply.status) && !reply.body.contains("theirs"),
                "{reply:?}"
            );
        }
        assert_eq!(orch.call(&more("ns=default"), &token).status, 403, "{path}");
    }
    assert_eq!(orch.call("GET /v1/catalog/services", &token).json(), json!({"web": ["ours"]}));
}
