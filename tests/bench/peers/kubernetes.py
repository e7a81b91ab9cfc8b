"""Kubernetes: etcd, the API server and the scheduler, with no controllers or kubelets."""

import json
import secrets
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path

from ..plan import Figures
from . import tools
from .tools import LOOPBACK, Api

PORT = 6443
URL = f"https://{LOOPBACK}:{PORT}"
PODS = "/api/v1/namespaces/default/pods"
RACK = "topology.kubernetes.io/zone"
TOKEN = secrets.token_hex()
# Answers without the objects' bodies cost the load generator less.
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


def _connect(accept: str = METADATA) -> Api:
    trust = ssl.create_default_context(cafile="cert.pem")
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    return Api(
        HTTPSConnection(LOOPBACK, PORT, context=trust), headers | {"Accept": accept}
    )


def _start(program: str, **flags: object) -> None:
    arguments = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
    tools.start(program, f"kubernetes/bin/{program}", *arguments)


def _api_server() -> None:
    certificate = (
        "openssl req -x509 -nodes -days 1 -newkey rsa:2048 -keyout key.pem -out cert.pem "
        f"-subj /CN=bench -addext subjectAltName=IP:{LOOPBACK}"
    )
    subprocess.run(certificate.split(), check=True, capture_output=True)
    Path("tokens").write_text(f"{TOKEN},bench,bench,system:masters\n")
    etcd, members = f"http://{LOOPBACK}:2379", f"http://{LOOPBACK}:2380"
    _start(
        "etcd",
        data_dir="etcd",
        listen_client_urls=etcd,
        advertise_client_urls=etcd,
        listen_peer_urls=members,
        initial_advertise_peer_urls=members,
        initial_cluster=f"default={members}",
    )
    _start(
        "kube-apiserver",
        etcd_servers=etcd,
        bind_address=LOOPBACK,
        advertise_address=LOOPBACK,
        secure_port=PORT,
        tls_cert_file="cert.pem",
        tls_private_key_file="key.pem",
        token_auth_file="tokens",
        service_account_issuer=URL,
        service_account_key_file="key.pem",
        service_account_signing_key_file="key.pem",
        service_cluster_ip_range="127.1.0.0/24",
        endpoint_reconciler_type="none",
        # Each of these waits for a controller.
        disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
    )
    api = _connect("*/*")
    tools.await_server(
        lambda: api.send("/readyz") and api.send("/api/v1/namespaces/default"), 0.2
    )


def _scheduler(scoring: str) -> None:
    parts = {
        "cluster": {"server": URL, "certificate-authority": "cert.pem"},
        "user": {"token": TOKEN},
        "context": {"cluster": "bench", "user": "bench"},
    }
    access = {
        f"{kind}s": [{"name": "bench", kind: part}] for kind, part in parts.items()
    }
    Path("access").write_text(json.dumps({"current-context": "bench", **access}))
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
    settings = {
        "kind": "KubeSchedulerConfiguration",
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "clientConnection": {"kubeconfig": "access", "qps": 100_000, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [fit]}],
    }
    Path("scheduler").write_text(json.dumps(settings))
    _start("kube-scheduler", config="scheduler", secure_port=0)


def _node(number: int) -> str:
    name = f"host-{number}"
    labels = {RACK: f"rack-{number % tools.RACKS}", "kubernetes.io/hostname": name}
    size = {"cpu": tools.HOST_CORES, "memory": f"{tools.HOST_GIB}Gi", "pods": 110}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"conditions": ready, "capacity": size, "allocatable": size}
    return json.dumps({"metadata": {"name": name, "labels": labels}, "status": status})


def _pod(job: str, index: int, is_spread: bool) -> str:
    labels, size = {"job": job}, {"requests": {"cpu": 1, "memory": "1Gi"}}
    spread = {
        "topologyKey": RACK,
        "labelSelector": {"matchLabels": labels},
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
    }
    spec = {
        "containers": [{"name": "task", "image": "unused", "resources": size}],
        "topologySpreadConstraints": [spread] * is_spread,
    }
    return json.dumps(
        {"metadata": {"name": f"{job}-{index}", "labels": labels}, "spec": spec}
    )


def _time_of_binding(pods: int) -> float:
    """When this many Pods have a node. A watch that ends is begun again."""
    bound: set[str] = set()
    query = "watch=1&resourceVersion=0&fieldSelector=spec.nodeName!%3D"
    while True:
        api = _connect()
        api.connection.request("GET", f"{PODS}?{query}", headers=api.headers)
        if (changes := api.connection.getresponse()).status != 200:
            raise tools.Refused(f"the watch got {changes.status}")
        for change in map(json.loads, changes):
            if change["type"] == "ADDED":
                bound.add(change["object"]["metadata"]["name"])
            if len(bound) == pods:
                return time.monotonic()


def w3(hosts: int, jobs: int, count: int, clients: int, placement: str) -> Figures:
    is_spread = placement == "spread"
    pods = [
        _pod(f"job-{job}", it, is_spread) for job in range(jobs) for it in range(count)
    ]
    _api_server()
    _scheduler("LeastAllocated" if is_spread else "MostAllocated")
    tools.post_all(_connect, "/api/v1/nodes", list(map(_node, range(hosts))), clients)
    _connect().send(PODS, _pod("warm-up", 0, is_spread))
    _time_of_binding(1)
    last_binding = ThreadPoolExecutor(1).submit(_time_of_binding, len(pods) + 1)
    time.sleep(1)
    start = time.monotonic()
    tools.post_all(_connect, PODS, pods, clients)
    took = last_binding.result() - start
    stored = _connect("*/*").get(f"{PODS}?labelSelector=job!%3Dwarm-up")["items"]
    used = {pod["spec"]["nodeName"] for pod in stored}
    return {"per_s": len(pods) / took, "hosts_used": len(used)}
