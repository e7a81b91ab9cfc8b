// The output of any attempt that its host still keeps. It is read from there, and is not in the log.

import { getBytes, getFresh, getJson, jobPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";
import { instanceKey } from "./past.js";

const TAIL_LINES = 1000;
/** What the server gives at once, and what is kept on show. */
const CHUNK_BYTES = 256 * 1024;
const PAST_BYTES = 64 * 1024;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;
/** Choices that belong to one attempt. */
const OF_AN_ATTEMPT = { task: null, stream: null, offset: null };

/** The last reading, which the next drawing goes on from. */
let held = null;

const hasCrashed = (task) => task.exit_code && (task.state === "failed" || task.restarts > 0 || task.state === "starting");
const hasFailed = ({ state, tasks }) => state === "failed" || tasks.some(hasCrashed);

export async function output(moment, job, choices) {
  const { group, index, version, only, before } = choices;
  const find = (filter) => getJson(jobPath(job.name, "/attempts"), { namespace: job.namespace, ...filter });
  const end = Math.min(moment.isLive ? Infinity : moment.at + 1, Number(before) || Infinity);
  const filter = { group, index, version, troubled: only === "failures" || null, before: end < Infinity ? end : null };
  const { attempts, next } = await find({ ...filter, limit: part.PAGE_ROWS });
  const named = async (id) => attempts.find(({ attempt }) => attempt === id) ?? (await find({ attempt: id })).attempts[0];
  const chosen = choices.attempt ? await named(choices.attempt) : attempts.find((one) => one.has_run) ?? attempts[0];
  // The list has today's states, and the job those of the page's moment.
  const asItStood = (one) => ({ ...one, ...(!moment.isLive && job.instances.find(({ attempt }) => attempt === one.attempt)) });

  const link = (one) =>
    h("a", { href: changed({ ...OF_AN_ATTEMPT, attempt: one.attempt }), "aria-current": one.attempt === chosen?.attempt && "true" },
      h("i.dot", { "data-tone": hasFailed(one) ? "bad" : part.toneOf(one.state) }),
      h("span", part.name(instanceKey(one)), h("small.dim", part.name(`v${one.version} on ${one.host}`), ` · ${outcome(one)}`)));
  const narrowing = (text, cleared) => h("a.chip", { href: changed({ ...cleared, before: null }), title: "Show the others too" }, `${text} ×`);
  const tools = [
    group && narrowing(index ? instanceKey(choices) : group, { group: null, index: null }),
    version && narrowing(`version ${version}`, { version: null }),
    part.tabs("only", ["all", "failures"], only ?? "all", { ...OF_AN_ATTEMPT, attempt: null, before: null }),
  ];
  const pager = (before || next !== null) && h("div.pager",
    part.button("Newest", "Newest attempts", Boolean(before) && changed({ before: null })),
    part.button("Older", "Older attempts", next !== null && changed({ before: next })));
  if (!chosen) {
    const isNarrowed = group || version || filter.troubled || choices.attempt || before;
    return part.card("Output", tools, part.note(isNarrowed ? "No attempt matches." : "No instance has been placed."), pager);
  }
  return part.card("Output", tools,
    h("div.reader", h("nav", attempts.map(asItStood).map(link), pager), await reader(moment, job, asItStood(chosen), choices)));
}

function outcome({ state, reason, tasks }) {
  const crash = tasks.find(hasCrashed);
  return reason ? format.words(reason) : crash ? `${state}, exit ${crash.exit_code}` : state;
}

async function reader(moment, job, attempt, choices) {
  const names = attempt.tasks.map(({ name }) => name);
  const task = attempt.tasks.find(({ name }) => name === choices.task) ?? attempt.tasks.find(hasCrashed) ?? attempt.tasks[0];
  // The last words of a task that failed are most often there.
  const stream = ["stdout", "stderr"].includes(choices.stream) ? choices.stream : hasFailed(attempt) ? "stderr" : "stdout";
  const source = { namespace: job.namespace, attempt: attempt.attempt, task: task?.name, stream };
  const start = moment.isLive && choices.offset ? Number(choices.offset) || 0 : null;
  const show = (text) =>
    text ? h(`pre.output${start === null ? ".tail" : ""}`, { tabindex: 0 }, text.replace(TERMINAL_CODES, "")) : part.note(`Nothing on ${stream}.`);
  const isPlacedLater = !moment.isLive && attempt.seq > moment.at;
  const content = !task || !attempt.has_run || isPlacedLater
    ? part.note("This attempt has not run.")
    : await textOf(moment, job.name, source, start, task.state).then(show, (refusal) => {
      if (refusal.kind === "unauthenticated" || !refusal.kind) throw refusal;
      if (refusal.kind === "unavailable") moment.poll();
      return part.note(refusal.kind === "not_found" ? "This attempt's output is no longer kept." : `The output cannot be read: ${refusal.message}`);
    });
  const move = (text, title, offset, isPossible) => part.button(text, title, isPossible && changed({ attempt: attempt.attempt, offset }));
  return h("div",
    h("header",
      h("h3", part.name(instanceKey(attempt)), h("span.dim", " on "), part.hostLink(attempt.host)),
      part.badge(attempt.state),
      part.seqLink(attempt.seq),
      h("div.tools",
        names.length > 1 && part.tabs("task", names, task.name, { offset: null }),
        part.tabs("stream", ["stdout", "stderr"], stream, { offset: null }),
        moment.isLive && [
          move("Oldest", "The oldest output that is kept", 0, start !== 0),
          move("Later", "What follows this", held?.offset, start !== null && Boolean(held?.isBehind)),
          move("Latest", "The latest output", null, start !== null),
        ])),
    h("p.dim.measures", [attempt.message, task && measures(task)].flat().filter(Boolean).join(" · ")),
    content);
}

function measures({ exit_code, restarts, started_at, ended_at, cpu_time_ms, peak_memory_bytes }) {
  const hasEnded = ended_at && !(ended_at < started_at);
  return [
    exit_code != null && `exit code ${exit_code}`,
    restarts > 0 && format.counted(restarts, "restart"),
    started_at && `started at ${format.dateAndClock(started_at)}`,
    started_at && hasEnded && `ran for ${format.duration(Date.parse(ended_at) - Date.parse(started_at))}`,
    cpu_time_ms != null && `${format.duration(cpu_time_ms)} of processor time`,
    peak_memory_bytes != null && `${format.bytes(peak_memory_bytes)} at its peak`,
  ];
}

async function offsetOf(job, source, where) {
  return (await getFresh(jobPath(job, "/output/start"), { ...source, ...where })).offset;
}

async function read(job, source, offset) {
  const { headers, bytes } = await getBytes(jobPath(job, "/output"), { ...source, offset });
  return { offset: Number(headers.get("orch-offset")), hasEnded: headers.get("orch-ended") === "true", bytes };
}

/** One chunk from `start`, or else the end as it is now or was at the page's moment. */
async function textOf(moment, job, source, start, state) {
  const key = JSON.stringify([job, source, start, !moment.isLive && moment.now]);
  if (held?.key !== key) held = { key, offset: 0, text: "", isBehind: true };
  if (held.isSettled) return held.text;
  // A host that has no output of a task is asked again only once that has changed.
  if (held.refusal && held.state === state) throw held.refusal;
  try {
    await (!moment.isLive ? readUntil(job, source, moment.now) : start === null ? readOn(job, source) : readFrom(job, source, start));
  } catch (refusal) {
    if (["not_found", "forbidden"].includes(refusal.kind)) Object.assign(held, { refusal, state });
    throw refusal;
  }
  if (!held.isSettled) moment.poll();
  return held.text;
}

async function readOn(job, source) {
  // A task that writes faster than the page reads is caught up with by a leap.
  const start = held.isBehind ? await offsetOf(job, source, { tail: TAIL_LINES }) : 0;
  const { offset, bytes, hasEnded } = await read(job, source, Math.max(start, held.offset));
  if (offset !== held.offset || !held.decoder) Object.assign(held, { text: "", decoder: new TextDecoder() });
  held.text = (held.text + held.decoder.decode(bytes, { stream: !hasEnded })).slice(-CHUNK_BYTES);
  Object.assign(held, { offset: offset + bytes.length, isSettled: hasEnded, isBehind: bytes.length >= CHUNK_BYTES });
}

async function readFrom(job, source, start) {
  const { offset, bytes, hasEnded } = await read(job, source, start);
  const isBehind = !hasEnded && bytes.length > 0;
  Object.assign(held, { text: new TextDecoder().decode(bytes), offset: offset + bytes.length, isBehind, isSettled: hasEnded || isBehind });
}

async function readUntil(job, source, time) {
  const end = await offsetOf(job, source, { since: new Date(time).toISOString() });
  const { offset, bytes } = await read(job, source, Math.max(end - PAST_BYTES, 0));
  Object.assign(held, { text: new TextDecoder().decode(bytes.subarray(0, Math.max(end - offset, 0))), isSettled: true });
}
