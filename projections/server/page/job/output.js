// The end of one task's output, which is read from its host and is not in the log.

import { getBytes, getJson, jobPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";
import { instanceKey } from "./past.js";

const TAIL_LINES = 1000;
/** What the server gives at once, and what is kept on show. */
const CHUNK_BYTES = 256 * 1024;
const PAST_BYTES = 64 * 1024;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

let tail = null;

export async function output(moment, job, choices) {
  const placed = job.instances.filter((instance) => instance.attempt);
  const instance = placed.find((one) => instanceKey(one) === instanceKey(choices)) ?? placed[0];
  if (!instance) return part.card("Output", null, part.note("No instance has been placed."), part.pager(job.total));
  const tasks = instance.tasks.map((task) => task.name);
  const task = tasks.includes(choices.task) ? choices.task : tasks[0];
  const stream = choices.stream === "stderr" ? "stderr" : "stdout";
  const source = { namespace: job.namespace, attempt: instance.attempt, task, stream };
  const text = await (moment.isLive ? latest : until)(job.name, source, moment).then(
    (text) => (text ? h("pre.output", { tabindex: 0 }, text.replace(TERMINAL_CODES, "")) : part.note(`Nothing on ${stream}.`)),
    (refusal) => {
      if (refusal.kind === "unauthenticated" || !refusal.kind) throw refusal;
      if (refusal.kind === "unavailable") moment.poll();
      if (refusal.kind === "not_found" && !moment.isLive) return part.note("This attempt's output is no longer kept.");
      return part.note(`The output cannot be read: ${refusal.message}`);
    },
  );
  const link = (one) =>
    h("a", { href: changed({ group: one.group, index: one.index }), "aria-current": one === instance && "true" },
      h("i.dot", { "data-tone": part.toneOf(one.state) }), part.name(instanceKey(one)));
  const tools = [tasks.length > 1 && part.tabs("task", tasks), part.tabs("stream", ["stdout", "stderr"])];
  return part.card(["Output on ", part.hostLink(instance.host)], tools,
    h("div.reader", h("nav", placed.map(link)), h("div", text)),
    part.pager(job.total));
}

async function offsetOf(job, source, where) {
  return (await getJson(jobPath(job, "/output/start"), { ...source, ...where })).offset;
}

async function read(job, source, offset) {
  const { headers, bytes } = await getBytes(jobPath(job, "/output"), { ...source, offset });
  return { offset: Number(headers.get("orch-offset")), hasEnded: headers.get("orch-ended") === "true", bytes };
}

async function latest(job, source, { poll }) {
  const key = JSON.stringify([job, source]);
  if (tail?.key !== key || !tail.hasEnded) poll();
  if (tail?.key !== key) tail = { key, offset: 0, text: "", isBehind: true };
  if (tail.hasEnded) return tail.text;
  // A task that writes faster than the page reads is caught up with by a leap.
  const start = tail.isBehind ? await offsetOf(job, source, { tail: TAIL_LINES }) : 0;
  const { offset, bytes, hasEnded } = await read(job, source, Math.max(start, tail.offset));
  if (offset !== tail.offset || !tail.decoder) Object.assign(tail, { text: "", decoder: new TextDecoder() });
  tail.text = (tail.text + tail.decoder.decode(bytes, { stream: !hasEnded })).slice(-CHUNK_BYTES);
  Object.assign(tail, { offset: offset + bytes.length, hasEnded, isBehind: bytes.length >= CHUNK_BYTES });
  return tail.text;
}

/** What had been written by the page's moment. */
async function until(job, source, { now }) {
  const end = await offsetOf(job, source, { since: new Date(now).toISOString() });
  const { offset, bytes } = await read(job, source, Math.max(end - PAST_BYTES, 0));
  return new TextDecoder().decode(bytes.subarray(0, Math.max(end - offset, 0)));
}
