"""Prints orch's events. Usage: subscriber.py URL[,URL] [DURABLE_NAME]"""

import asyncio
import sys

import nats
from nats.aio.client import Client
from nats.js.api import ConsumerConfig

SUBJECTS = "orch.events.>"


async def listen(client: Client) -> None:
    """Events from now on. One can be sent twice, so repeats are skipped."""
    subscription = await client.subscribe(SUBJECTS)
    await client.flush()
    print("listening", file=sys.stderr, flush=True)
    last_seq: dict[str, int] = {}
    async for message in subscription.messages:
        if not message.headers:
            continue
        generation = message.headers["Orch-Generation"]
        seq = int(message.headers["Orch-Seq"])
        if seq > last_seq.get(generation, -1):
            last_seq[generation] = seq
            print(message.subject, message.data.decode(), flush=True)


async def consume(client: Client, name: str) -> None:
    """Every event in the stream, going on where this name left off."""
    in_order = ConsumerConfig(max_ack_pending=1, ack_wait=5)
    subscription = await client.jetstream().subscribe(
        SUBJECTS, stream="ORCH_EVENTS", durable=name, config=in_order
    )
    async for message in subscription.messages:
        print(message.subject, message.data.decode(), flush=True)
        await message.ack()


async def main(urls: str, name: str | None = None) -> None:
    client = await nats.connect(urls.split(","), max_reconnect_attempts=-1)
    await (consume(client, name) if name else listen(client))


asyncio.run(main(*sys.argv[1:]))
