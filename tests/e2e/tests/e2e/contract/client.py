"""Uses the client that openapi-python-client has made, beside the data folder of `orch up`."""

import importlib
import io
import json
import pkgutil
import time

import httpx
import orch_client
from orch_client import Client, models
from orch_client.api.default import (
    get_events,
    get_jobs_name,
    get_jobs_name_definition,
    get_jobs_name_why,
    get_snapshot,
    get_status,
    post_jobs,
    post_jobs_name_stop,
)
from orch_client.types import File

for module in pkgutil.walk_packages(orch_client.__path__, "orch_client."):
    importlib.import_module(module.name)
transport = httpx.HTTPTransport(uds="data/orch.sock")
client = Client("http://localhost", httpx_args={"transport": transport})


def wait_for(phase: str) -> None:
    deadline = time.monotonic() + 60
    while (job := get_jobs_name.sync("web", client=client)).phase != phase:
        assert time.monotonic() < deadline, job
        time.sleep(0.05)


file = File(io.BytesIO(b"{name: web, kind: service, command: [sleep, '900']}"))
first = post_jobs.sync(client=client, body=file)
assert first.job.version == 1, first
wait_for("running")

spec = get_jobs_name_definition.sync("web", client=client).spec
spec.groups["web"].tasks["web"].resources.memory_bytes = 32 << 20
body = models.SubmitJob(spec=spec)
second = post_jobs.sync(client=client, body=body, orch_if_version=1, orch_cause=first.seq)
assert second.job.version == 2, second
stale = post_jobs.sync(client=client, body=body, orch_if_version=1)
assert stale.error.kind == "conflict", stale

assert get_jobs_name_why.sync("web", client=client).story
post_jobs_name_stop.sync("web", client=client)
wait_for("stopped")
assert [job.phase for job in get_snapshot.sync(client=client).jobs] == ["stopped"]
assert get_status.sync(client=client).hosts[0].state == "ready"

for event in map(json.loads, get_events.sync(client=client).payload):
    model = getattr(models, event["kind"].title().replace("_", "") + "Event")
    assert model.from_dict(event).seq == event["seq"]
