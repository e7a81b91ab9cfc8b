// Draws the page from its address and the server's state, and again when either changes.

import { Refusal, forgetAnswers, getFresh, getJson, redeem } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { listenToOrders } from "./lib/orders.js";
import { choose, route } from "./lib/route.js";
import { follow } from "./lib/stream.js";
import { concernsJob, job } from "./job/job.js";
import { eventPanel } from "./views/event.js";
import { events } from "./views/events.js";
import { listenToFrame, problems, signIn, topBar } from "./views/frame.js";
import { hosts } from "./views/hosts.js";
import { jobs } from "./views/jobs.js";
import { listenToQueries, sql } from "./views/query.js";
import { queues } from "./views/queues.js";
import { services } from "./views/services.js";
import { listenToSlider, settleSlider, slider } from "./views/slider.js";

const VIEWS = new Map(Object.entries({ jobs, job, services, hosts, queues, events, sql }));
/** Ages move on at this pace, from the answers that the page already has. */
const TICK_MS = 1000;
/** Between two drawings for events, the page rests this long, or this many times as long as it took to draw. */
const [MIN_REST_MS, REST_FACTOR] = [250, 2];
/** A server's own trouble is no event, and a token may not be shown all events. */
const MAX_ANSWER_AGE_MS = 30_000;

const [top, problem, main, panel, footer] = ["top", "problem", "view", "event", "history"].map((id) => document.getElementById(id));

/** The last event that the page knows of. */
let head = null;
/** Counts requests to draw. One is served at a time, and only the latest. */
let [requested, drawn] = [0, 0];
let [drawnAt, drawingTook, askedAt] = [0, 0, 0];
let [isStale, isScheduled, wantsPolling, isSignedOut, shownPlace] = [true, false, false, false, null];
/** Why this tab's link was refused. */
let linkRefusal = null;

async function redraw() {
  if (requested++ > drawn) return;
  main.ariaBusy = "true";
  while (drawn < requested) {
    const [serving, started] = [requested, performance.now()];
    await draw().catch(showFailure);
    drawn = serving;
    drawnAt = performance.now();
    drawingTook = drawnAt - started;
  }
  main.ariaBusy = "false";
  settleSlider();
}

function refresh() {
  isStale = true;
  return redraw();
}

function redrawAfterRest() {
  if (isScheduled) return;
  isScheduled = true;
  const rest = () => (drawn < requested ? MIN_REST_MS : drawnAt + Math.max(MIN_REST_MS, drawingTook * REST_FACTOR) - performance.now());
  const wake = () => {
    if (rest() > 0) return setTimeout(wake, rest());
    isScheduled = false;
    redraw();
  };
  wake();
}

const listener = {
  leap(seq) {
    if (seq === head) return;
    head = seq;
    isStale ||= !route().at;
    redrawAfterRest();
  },
  hear(events) {
    const choices = route();
    const isAboutOneJob = choices.view === "job" && !choices.event;
    head = Math.max(head, events.at(-1).seq);
    isStale ||= !choices.at && (!isAboutOneJob || events.some((event) => concernsJob(event, choices)));
    redrawAfterRest();
  },
  fail: refresh,
};

/** What every view is given. `now` is the time that the page stands at. */
async function findMoment(position) {
  const status = await getJson("/v1/status", { at: position, limit: 0 });
  const isLive = !position;
  const at = isLive ? null : status.seq;
  head = Math.max(status.seq, head ?? (isLive ? 0 : (await getFresh("/v1/status", { limit: 0 })).seq));
  const asked = isLive ? Date.now() : position.includes("T") ? Date.parse(position) : 0;
  return {
    status,
    overview: await getJson("/v1/overview", { at }),
    head,
    isLive,
    at,
    now: Math.max(asked || 0, Date.parse(status.time)),
    redraw,
    /** For a view that shows what is not in the log. */
    poll: () => (wantsPolling = true),
  };
}

async function draw() {
  const choices = route();
  if (isStale) {
    forgetAnswers();
    askedAt = performance.now();
  }
  isStale = wantsPolling = false;
  const moment = await findMoment(choices.at);
  const view = VIEWS.get(choices.view) ?? jobs;
  const [content, event] = await Promise.all([view(moment, choices), eventPanel(moment, choices)]);
  isSignedOut = false;
  document.title = `${(choices.view === "job" ? choices.job : choices.host) ?? view.name} · orch`;
  document.body.classList.toggle("past", !moment.isLive);
  patch(top, topBar(moment));
  patch(problem, problems(moment.status));
  patch(panel, event);
  patch(footer, slider(moment));
  show(content, JSON.stringify([view.name, choices.job, view === hosts && choices.host]));
  follow(listener);
}

function show(content, place) {
  if (place !== shownPlace) window.scrollTo(0, 0);
  shownPlace = place;
  const old = main.querySelector(".output.tail");
  const follows = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 20;
  patch(main, content);
  const output = main.querySelector(".output.tail");
  if (follows) output?.scrollTo(0, output.scrollHeight);
}

function showFailure(error) {
  if (!(error instanceof Refusal)) console.error(error);
  isSignedOut = error.kind === "unauthenticated" || (error.kind === "forbidden" && head === null);
  if (isSignedOut) {
    head = null;
    for (const part of [top, problem, panel, footer]) patch(part);
    patch(main, signIn(linkRefusal ?? error));
    return;
  }
  // What cannot be reached stays on show; what was refused must not be taken for the answer.
  const isRefused = error instanceof Refusal && error.kind !== "unavailable";
  isStale = wantsPolling = !isRefused;
  if (isRefused) [main, panel].forEach((part) => patch(part));
  patch(problem, h("p", error.message, isRefused ? h("a", { href: "#" }, "Back to the present") : "; trying again"));
}

function tick() {
  const isLive = !route().at;
  if (document.hidden || isSignedOut || !(isLive || wantsPolling)) return;
  isStale ||= isLive && performance.now() - askedAt > MAX_ANSWER_AGE_MS;
  redrawAfterRest();
}

async function followAddress() {
  const { secret } = route();
  if (!secret) return refresh();
  linkRefusal = await redeem(secret).catch((refusal) => refusal);
  if (linkRefusal?.kind === "unavailable") setTimeout(followAddress, TICK_MS);
  else choose({ secret: null });
}

document.addEventListener("input", ({ target }) => {
  const { choice } = target.dataset;
  if (choice) choose({ page: null, before: null, [choice]: target.value });
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && route().event && !document.querySelector("dialog[open]")) choose({ event: null });
});
listenToOrders(refresh);
window.addEventListener("hashchange", followAddress);
listenToFrame();
listenToSlider(redraw);
listenToQueries(redraw);
await followAddress();
setInterval(tick, TICK_MS);
