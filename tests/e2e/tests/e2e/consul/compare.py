"""Makes the same calls of py-consul to a real Consul and to orch, and compares the answers."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import consul  # type: ignore[import-untyped]

ORCH, TOKEN, REAL, INSTANCES, KEYS = sys.argv[1:]
# What each makes up for itself, or the text that a probe got.
OWN = {"ID", "ServiceID", "CheckID", "CreateIndex", "ModifyIndex", "Output"}

CALLS: dict[str, Callable[[Any], Any]] = {
    "datacenters": lambda c: c.catalog.datacenters(),
    "own datacenter": lambda c: c.agent.self()["Config"]["Datacenter"],
    "a leader": lambda c: c.status.leader() in c.status.peers(),
    "nodes": lambda c: c.catalog.nodes()[1],
    "nodes of a rack": lambda c: c.catalog.nodes(node_meta={"rack": "r1"})[1],
    "nodes of no rack": lambda c: c.catalog.nodes(node_meta={"rack": "r2"})[1],
    "a node": lambda c: c.catalog.node("a")[1]["Node"],
    "its services": lambda c: list(c.catalog.node("a")[1]["Services"].values()),
    "no node": lambda c: c.catalog.node("b")[1],
    "services": lambda c: c.catalog.services()[1],
    "services of dc1": lambda c: c.catalog.services(dc="dc1", consistency="stale")[1],
    "services of no datacenter": lambda c: c.catalog.services(dc="mars"),
    "a service": lambda c: c.catalog.service("web")[1],
    "in another case": lambda c: c.catalog.service("WEB", consistency="consistent")[1],
    "by tag": lambda c: c.catalog.service("web", tag="N1")[1],
    "a sick one": lambda c: c.catalog.service("sick")[1],
    "no service": lambda c: c.catalog.service("nothing")[1],
    "health": lambda c: c.health.service("web")[1],
    "without checks": lambda c: c.health.service("bare", passing=True)[1],
    "of the sick": lambda c: c.health.service("sick")[1],
    "passing": lambda c: c.health.service("sick", passing=True)[1],
    "by two tags": lambda c: c.health.service("web", tag=["blue", "n0"])[1],
    "by no tag": lambda c: c.health.service("web", tag="green")[1],
    "by rack": lambda c: c.health.service("web", node_meta={"rack": "r2"})[1],
    "by filter": lambda c: c.health.service(
        "web", filter_expr='"n1" in Service.Tags and Service.Meta.team == "search"'
    )[1],
    "by a check": lambda c: c.health.service(
        "sick", filter_expr='Checks.Status == "critical"'
    )[1],
    "checks": lambda c: c.health.checks("web")[1],
    "checks of a node": lambda c: c.health.node("a")[1],
    "any state": lambda c: c.health.state("any")[1],
    "critical": lambda c: c.health.state("critical")[1],
    "warning": lambda c: c.health.state("warning")[1],
    "a wait": lambda c: c.health.checks("web", index=10**9, wait="100ms")[1],
    "a key": lambda c: c.kv.get("site/mode")[1],
    "an odd key": lambda c: c.kv.get("site/a b/ü")[1],
    "no key": lambda c: c.kv.get("site")[1],
    "an index without a key": lambda c: int(c.kv.get("site")[0]) > 0,
    "a prefix": lambda c: c.kv.get("site", recurse=True)[1],
    "all values": lambda c: c.kv.get("", recurse=True)[1],
    "no prefix": lambda c: c.kv.get("nothing", recurse=True)[1],
    "keys": lambda c: c.kv.get("", keys=True)[1],
    "a folder": lambda c: c.kv.get("site/", keys=True, separator="/")[1],
    "no keys": lambda c: c.kv.get("nothing", keys=True)[1],
}


def plain(value: Any) -> Any:
    """In one order, and without what only Consul has of itself."""
    if isinstance(value, dict):
        kept = value.keys() - {"consul", "consul-network-segment"}
        return {
            key: bool(value[key]) or key == "Output"
            if key in OWN
            else plain(value[key])
            for key in sorted(kept)
        }
    if isinstance(value, list):
        items = [
            it
            for it in value
            if not isinstance(it, dict) or it.get("Service") != "consul"
        ]
        return sorted(map(plain, items), key=repr)
    return value


def answer(call: Callable[[Any], Any], client: Any) -> Any:
    try:
        return plain(call(client))
    except consul.ConsulException as error:
        return f"error: {error}"


def connect(address: str, token: str | None) -> Any:
    host, port = address.split(":")
    client = consul.Consul(host=host, port=int(port))
    # Given as `token`, it would not be sent with the calls that Consul answers to anyone.
    client.http.session.headers["X-Consul-Token"] = token
    return client


def main() -> None:
    orch, real = connect(ORCH, TOKEN), connect(REAL, None)
    for number, instance in enumerate(json.loads(INSTANCES)):
        body = json.dumps(
            {"ID": f"id-{number}", "Address": REAL.split(":")[0], **instance}
        )
        real.http.put(
            lambda reply: reply.code == 200 or sys.exit(reply.body),
            "/v1/agent/service/register",
            data=body,
        )
    for key, value in json.loads(KEYS).items():
        assert real.kv.put(key, value)
    deadline = time.monotonic() + 60
    while (
        len(real.health.service("web", passing=True)[1]) < 2
        or not real.catalog.nodes()[1][0]["Meta"]
    ):
        assert time.monotonic() < deadline, "Consul's checks never passed"
        time.sleep(0.1)
    for name, call in CALLS.items():
        theirs, ours = answer(call, real), answer(call, orch)
        print(
            name
            if theirs == ours
            else f"DIFFERS {name}\n Consul: {theirs}\n orch:   {ours}"
        )


main()
