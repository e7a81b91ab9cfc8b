// One lane for the job and one for each instance on the page, with the auctions that placed them
// and the failures that befell them.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";
import { auction } from "./auction.js";
import { instanceKey, pastOf } from "./past.js";
import { why } from "./why.js";

/** A longer reading goes on while the rest of the page is shown. */
const PATIENCE_MS = 400;
/** The latest are drawn. */
const MAX_LANE_ATTEMPTS = 10;
const MAX_LANE_STEPS = 12;
const MAX_LANE_OFFERS = 100;
const MAX_LANE_FAILURES = 20;
const MAX_MARKED_ANSWERS = 3;
const MAX_LISTED_FAILURES = 10;
/** A pause's width is its length to this power, so that milliseconds still show beside days. */
const PAUSE_POWER = 0.4;
/** The last state takes at least this share of the width. */
const MIN_TAIL = 0.1;
/** The shares of the width that a failure's label takes, and that a span needs for its text. */
const [LABEL_WIDTH, MIN_NAMED_SPAN] = [0.12, 0.035];
const TICKS = 6;
const ENDED = ["succeeded", "completed", "failed", "stopped", "lost", "returned", "cancelled"];

export async function timeline(moment, job, choices) {
  const { seq } = moment.status;
  const past = pastOf(job, moment);
  const patience = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
  const [explanation] = await Promise.all([why(moment, job, choices), Promise.race([past.readTo(seq), patience])]);
  const { failure } = past;
  past.failure = null;
  if (failure) throw failure;
  const isWhole = past.next > seq;
  if (!isWhole) {
    moment.poll();
    past.reading?.then(moment.redraw);
  }

  const upToNow = (entries) => entries.filter((entry) => entry.seq <= seq);
  const offers = upToNow([...past.offers.values()]);
  const [failures, rollouts] = [upToNow(past.failures), upToNow(past.rollouts)];
  const failuresOf = Map.groupBy(failures, (failure) => failure.attempt && instanceKey(failure));
  const lanes = [
    { title: "job", state: job.phase, marks: jobMarks(upToNow(past.phases), offers) },
    job.version > 1 && { title: "versions", state: job.rollout?.state, marks: versionMarks(upToNow(past.submissions), rollouts, failuresOf.get(undefined)) },
    ...job.instances.map((instance) => instanceLane(instance, past, upToNow, failuresOf.get(instanceKey(instance)))),
  ].filter(Boolean);
  const chosen = lanes.find(({ instance }) => instance && isChosen(instance, choices));
  const offer = offers.find((offer) => offer.seq === Number(choices.offer)) ?? chosen?.offer ?? offers.at(-1);
  const scale = scaleOf(lanes, moment.now);
  const rows = lanes.map((lane) => row(lane, scale, lane === chosen));
  const remark = !isWhole ? "Reading the log…" : past.from > job.first_seq && `From event ${format.number(past.from)}`;
  return [
    part.card("Timeline", [h("span.dim", remark), legend()],
      part.table("timeline", ["Instance", "State", axis(scale)], rows),
      part.pager(job.total)),
    h("div.pair", explanation,
      h("div.stack",
        failureList(chosen ? failuresOf.get(chosen.title) ?? [] : failures, chosen?.title),
        (isWhole || offer) && auction(offer, offers, seq))),
  ];
}

function isChosen(instance, { group, index }) {
  return instance.group === group && String(instance.index) === index;
}

function failureList(failures, instance) {
  if (!failures.length) return null;
  const entry = (failure) => {
    const { seq, time, label, note, host, attempt, version } = failure;
    const output = changed({ tab: "output", attempt, version: attempt ? null : version, task: null, stream: null, offset: null, only: attempt ? null : "failures" });
    return h("li", part.when(time),
      h("div",
        h("p", part.badge("failed", label), " ", attempt && [part.name(instanceKey(failure)), h("span.dim", " on "), part.hostLink(host)], version && h("span.dim", ` v${version}`)),
        note && h("p.dim", note)),
      h("a", { href: output }, "output"),
      part.seqLink(seq));
  };
  const count = failures.length > MAX_LISTED_FAILURES && h("span.dim", `The last ${MAX_LISTED_FAILURES} of ${format.number(failures.length)}`);
  return part.card(["Failures", instance && [" of ", part.name(instance)]], count,
    h("ol.failures", failures.slice(-MAX_LISTED_FAILURES).reverse().map(entry)));
}

// A mark is `{shape, tone, from, to, title, text, choices, track}`. A span without `to` lasts until now.

function failureMarks(failures = []) {
  return failures.slice(-MAX_LANE_FAILURES).map(({ seq, time, label, note, attempt }) => ({
    shape: "failure",
    tone: "bad",
    from: time,
    to: time,
    title: `${label} at ${format.preciseClock(time)}${note ? `\n${note}` : ""}`,
    text: label,
    choices: { event: seq },
    attempt,
  }));
}

function versionMarks(submissions, rollouts, failures) {
  const shown = submissions.slice(-MAX_LANE_ATTEMPTS);
  const stages = shown.flatMap(({ seq, time, version, actor }, place) => {
    // Before and after its rollout, a version is simply the current one.
    const steps = [{ seq, time, state: "submitted" }, ...rollouts.filter((step) => step.version === version)];
    return steps.map((step, at) => ({
      shape: "span",
      tone: part.isUnderWay(step) ? "busy" : step.state === "failed" ? "bad" : "done",
      from: step.time,
      to: steps[at + 1]?.time ?? shown[place + 1]?.time,
      title: `Version ${version}, by ${actor}: ${step.state} at ${format.preciseClock(step.time)}${step.note ? `\n${step.note}` : ""}`,
      text: `v${version}${part.isUnderWay(step) ? ` ${step.state}` : ""}`,
      choices: { event: step.seq },
    }));
  });
  return [...stages.filter(({ from, to }) => from !== to), ...failureMarks(failures)];
}

function spans(steps, title, choices, text) {
  return steps.slice(-MAX_LANE_STEPS).map(({ time, state, note }, place, shown) => {
    const next = shown[place + 1];
    const hasEnded = ENDED.includes(state);
    return {
      shape: hasEnded ? "end" : "span",
      tone: part.toneOf(state),
      from: time,
      to: hasEnded ? time : next?.time,
      title: `${title}: ${state} at ${format.preciseClock(time)}${note ? `\n${note}` : ""}`,
      text: state === "running" ? text : null,
      choices,
    };
  });
}

function offerMark({ seq, time, invitations }, choices) {
  const title = `Offer #${seq} at ${format.preciseClock(time)}, with ${format.counted(invitations.length, "invitation")}`;
  return { shape: "offer", tone: "accent", from: time, to: time, title, choices: { ...choices, offer: seq } };
}

function jobMarks(phases, offers) {
  const none = { group: null, index: null, offer: null };
  return [...spans(phases, "The job", none), ...offers.slice(-MAX_LANE_OFFERS).map((offer) => offerMark(offer, none))];
}

function instanceLane(instance, past, upToNow, failures) {
  const { group, index, healthy, state } = instance;
  const attempts = (past.attempts.get(instanceKey(instance)) ?? [])
    .filter((attempt) => upToNow(attempt.steps).length)
    .slice(-MAX_LANE_ATTEMPTS);
  // An attempt that starts before the last has ended is drawn below it.
  const [trackEnds, tracks] = [[], new Map()];
  const marks = attempts.flatMap(({ id, host, version, offer, steps }) => {
    const choices = { group, index, offer: offer?.seq };
    const life = spans(upToNow(steps), `On ${host}`, choices, version > 1 ? `${host} v${version}` : host);
    const track = [...trackEnds, 0].findIndex((end) => end <= steps[0].time);
    trackEnds[track] = life.at(-1).to ?? Infinity;
    tracks.set(id, track);
    return [...life, ...(offer ? auctionMarks(offer, host, choices) : [])].map((mark) => ({ ...mark, track }));
  });
  marks.push(...failureMarks(failures).map((mark) => ({ ...mark, track: tracks.get(mark.attempt) })));
  // Nothing has happened to it in the stretch that was read.
  if (!attempts.length && state === "running") {
    marks.push({ shape: "span", tone: "good", text: instance.host, title: `On ${instance.host}`, choices: { group, index } });
  }
  return { instance, title: instanceKey(instance), state: healthy === false ? "unhealthy" : state, marks, offer: attempts.at(-1)?.offer };
}

/** The offer, the winner's bid, and a few of the other answers. */
function auctionMarks(offer, winner, choices) {
  const answers = offer.answers.filter((answer) => answer.group === choices.group);
  const others = answers.filter(({ host }) => host !== winner).slice(0, MAX_MARKED_ANSWERS - 1);
  const mark = ({ host, time, obstacle }) => ({
    shape: "bid",
    tone: obstacle ? "bad" : host === winner ? "accent" : "idle",
    from: time,
    to: time,
    title: `${host} ${obstacle ? `declined: ${format.obstacle(obstacle)},` : "bid"} after ${format.duration(time - offer.time)}`,
    choices,
  });
  const open = { shape: "auction", tone: "accent", from: offer.time, to: offer.closed.time, title: "On offer", choices };
  return [open, offerMark(offer, choices), ...[...others, ...answers.filter(({ host }) => host === winner)].map(mark)];
}

/** Places each time at which something happened between 0 and 1. */
function scaleOf(lanes, now) {
  const marks = lanes.flatMap((lane) => lane.marks);
  const times = [...new Set(marks.flatMap(({ from, to }) => [from, to]).filter(Boolean))].sort((a, b) => a - b);
  let width = 0;
  const offsets = times.map((time, place) => (width += (time - (times[place - 1] ?? time)) ** PAUSE_POWER));
  const goesOn = marks.some(({ to }) => !to);
  const tail = goesOn ? Math.max(Math.max(now - times.at(-1), 1) ** PAUSE_POWER, width * MIN_TAIL) : 0;
  return new Map(times.map((time, place) => [time, offsets[place] / (width + tail || 1)]));
}

function axis(scale) {
  const [ticks, [first]] = [[], scale.keys()];
  const spansDays = [...scale.keys()].at(-1) - first > 86_400_000;
  for (const [time, place] of scale) {
    if (place > 1 - 0.6 / TICKS || place < (ticks.at(-1)?.place ?? -1) + 1 / TICKS) continue;
    ticks.push({ place, text: spansDays ? format.dateAndClock(time).slice(5, 16) : format.preciseClock(time) });
  }
  const title = "Long pauses are drawn shorter";
  return h("div.axis", { title }, ticks.map(({ place, text }) => h("span", { style: `left: ${part.percent(place)}` }, text)));
}

function row({ title, state, marks, instance }, scale, isChosen) {
  const failures = marks.filter(({ shape }) => shape === "failure");
  // Before the mark, a label covers what has failed. After it, it would cover what comes next.
  const labelOf = (mark) => {
    const own = failures.filter(({ track }) => track === mark.track);
    const [before, here, after] = [-1, 0, 1].map((step) => scale.get(own[own.indexOf(mark) + step]?.from));
    if (here - (before ?? 0) > LABEL_WIDTH) return h("b.before", mark.text);
    return after === undefined && here < 1 - LABEL_WIDTH && h("b", mark.text);
  };
  const draw = (mark) => {
    const { shape, tone, from, to, title, text, choices, track = 0 } = mark;
    const [left, right] = [scale.get(from) ?? 0, scale.get(to) ?? 1];
    const isStretch = shape === "span" || shape === "auction";
    const style = `--track: ${track}; left: ${part.percent(left)}${isStretch ? `; width: ${part.percent(right - left)}` : ""}`;
    const label = shape === "failure" ? labelOf(mark) : right - left > MIN_NAMED_SPAN && text;
    return h(`a.mark.${shape}`, { href: changed(choices), tabindex: -1, title, "data-tone": tone, style }, label);
  };
  const choose = changed({ group: instance?.group, index: instance?.index, offer: null });
  const tracks = 1 + Math.max(0, ...marks.map(({ track = 0 }) => track));
  return h("tr", { "aria-selected": isChosen && "true" },
    h("td", part.name(title, choose)),
    h("td", state && part.badge(state)),
    h("td", h("div.lane", { style: `--tracks: ${tracks}` }, marks.map(draw))));
}

function legend() {
  const entry = (shape, tone, text) => h("span", h(`i.mark.${shape}`, { "data-tone": tone }), text);
  return h("div.legend",
    entry("offer", "accent", "offer"),
    entry("bid", "accent", "bid"),
    entry("span", "busy", "changing"),
    entry("span", "good", "running"),
    entry("failure", "bad", "failure"));
}
