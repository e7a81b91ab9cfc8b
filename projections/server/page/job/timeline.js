// One lane for the job and one for each instance on the page, with the auctions that placed them.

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
const MAX_MARKED_ANSWERS = 3;
/** A pause's width is its length to this power, so that milliseconds still show beside days. */
const PAUSE_POWER = 0.4;
/** The last state takes at least this share of the width. */
const MIN_TAIL = 0.1;
const TICKS = 6;
const ENDED = ["succeeded", "completed", "failed", "stopped", "lost", "returned"];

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
  const lanes = [
    { title: "job", state: job.phase, marks: jobMarks(upToNow(past.phases), offers) },
    ...job.instances.map((instance) => instanceLane(instance, past, upToNow)),
  ];
  const chosen = lanes.find(({ instance }) => instance && isChosen(instance, choices));
  const offer = offers.find((offer) => offer.seq === Number(choices.offer)) ?? chosen?.offer ?? offers.at(-1);
  const scale = scaleOf(lanes, moment.now);
  const rows = lanes.map((lane) => row(lane, scale, lane === chosen));
  const remark = !isWhole ? "Reading the log…" : past.from > job.first_seq && `From event ${format.number(past.from)}`;
  return [
    part.card("Timeline", [h("span.dim", remark), legend()],
      part.table("timeline", ["Instance", "State", axis(scale)], rows),
      part.pager(job.total)),
    h("div.pair", explanation, (isWhole || offer) && auction(offer, offers, seq)),
  ];
}

function isChosen(instance, { group, index }) {
  return instance.group === group && String(instance.index) === index;
}

// A mark is `{shape, tone, from, to, title, text, choices}`. A span without `to` lasts until now.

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

function instanceLane(instance, past, upToNow) {
  const { group, index, healthy, state } = instance;
  const attempts = (past.attempts.get(instanceKey(instance)) ?? [])
    .filter((attempt) => upToNow(attempt.steps).length)
    .slice(-MAX_LANE_ATTEMPTS);
  const marks = attempts.flatMap(({ host, offer, steps }) => {
    const choices = { group, index, offer: offer?.seq };
    const life = spans(upToNow(steps), `On ${host}`, choices, host);
    return offer ? [...life, ...auctionMarks(offer, host, choices)] : life;
  });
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
  const draw = ({ shape, tone, from, to, title, text, choices }) => {
    const [left, right] = [scale.get(from) ?? 0, scale.get(to) ?? 1];
    const isStretch = shape === "span" || shape === "auction";
    const style = `left: ${part.percent(left)}${isStretch ? `; width: ${part.percent(right - left)}` : ""}`;
    return h(`a.mark.${shape}`, { href: changed(choices), tabindex: -1, title, "data-tone": tone, style }, text);
  };
  const choose = changed({ group: instance?.group, index: instance?.index, offer: null });
  return h("tr", { "aria-selected": isChosen && "true" },
    h("td", part.name(title, choose)),
    h("td", part.badge(state)),
    h("td", h("div.lane", marks.map(draw))));
}

function legend() {
  const entry = (shape, tone, text) => h("span", h(`i.mark.${shape}`, { "data-tone": tone }), text);
  return h("div.legend",
    entry("offer", "accent", "offer"),
    entry("bid", "accent", "bid"),
    entry("span", "busy", "changing"),
    entry("span", "good", "running"),
    entry("end", "bad", "failed or lost"));
}
