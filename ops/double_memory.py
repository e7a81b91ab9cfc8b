"""Doubles a job's memory after an out-of-memory kill. Usage: double_memory.py URL[,URL]

ORCH_TOKEN holds a token of the role deploy.
"""

import asyncio
import json
import os
import sys
from typing import Any
from urllib.parse import urlencode

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error
from nats.js.api import ConsumerConfig, DeliverPolicy

MAX_BYTES = 64 << 30


class Refused(Exception):
    """Asking again would not help."""


async def ask(client: Client, subject: str, headers: dict[str, str], body: Any) -> Any:
    headers["Authorization"] = f"Bearer {os.environ['ORCH_TOKEN']}"
    payload = json.dumps(body).encode()
    reply = await client.request(subject, payload, timeout=20, headers=headers)
    answer = json.loads(reply.data)
    if "error" not in answer:
        return answer
    is_final = answer["error"]["kind"] not in ("unavailable", "storage")
    raise (Refused if is_final else ConnectionError)(answer["error"]["message"])


async def double(client: Client, message: Msg, event: dict[str, Any]) -> str:
    # The job as it was when the attempt was placed. Its ID ends with that seq.
    at = event["attempt"].split("-")[1]
    query = {"Orch-Query": urlencode({"namespace": event["namespace"], "at": at})}
    name = message.subject.split(".")[-1]
    job = await ask(client, f"orch.queries.jobs.{name}.definition", query, None)
    for task in job["spec"]["groups"][event["group"]]["tasks"].values():
        for amounts in task["resources"], task.get("limits", {}):
            if "memory_bytes" in amounts:
                amounts["memory_bytes"] *= 2
            if amounts.get("memory_bytes", 0) > MAX_BYTES:
                raise Refused("it has all the memory that it gets")
    headers = {
        "Idempotency-Key": f"double-{event['attempt']}",
        "Orch-Cause": str(event["seq"]),
        # Many instances can die of one version, and its owner may have changed it.
        "Orch-If-Version": str(job["version"]),
    }
    await ask(client, "orch.commands.jobs", headers, {"spec": job["spec"]})
    return f"doubled the memory of version {job['version']}"


async def main(urls: str) -> None:
    client = await nats.connect(urls.split(","), max_reconnect_attempts=-1)
    updates = await client.jetstream().subscribe(
        "orch.events.job_state_updated.>",
        stream="ORCH_EVENTS",
        durable="double-memory",
        config=ConsumerConfig(deliver_policy=DeliverPolicy.NEW, max_ack_pending=1),
    )
    print("listening", file=sys.stderr, flush=True)
    async for message in updates.messages:
        event = json.loads(message.data)
        try:
            if event.get("reason") == "out_of_memory":
                print(event["job"], await double(client, message, event), flush=True)
        except Refused as refusal:
            print(event["job"], "is left as it is:", refusal, flush=True)
        except (ConnectionError, Error):
            await message.nak(delay=1)
            continue
        await message.ack()


asyncio.run(main(*sys.argv[1:]))
