// Draws the page from its address and the server's state, and again when either changes.

import { Refusal, getJson, lastSeq, redeem } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { choose, route } from "./lib/route.js";
import { job } from "./job/job.js";
import { events } from "./views/events.js";
import { listenToFrame, signIn, topBar } from "./views/frame.js";
import { hosts } from "./views/hosts.js";
import { jobs } from "./views/jobs.js";
import { queues } from "./views/queues.js";
import { listenToSlider, settleSlider, slider } from "./views/slider.js";

const VIEWS = new Map(Object.entries({ jobs, job, hosts, queues, events }));
const POLL_MS = 1000;
/** On a large cluster the page rests this many times as long as it took to draw. */
const REST_FACTOR = 2;
/** Ages move on even if nothing happens. */
const MAX_QUIET_MS = 5000;

const [top, problem, main, footer] = ["top", "problem", "view", "history"].map((id) => document.getElementById(id));

let head = null;
/** Counts requests to draw. One is served at a time, and only the latest. */
let [requested, drawn] = [0, 0];
let [drawnAt, drawingTook] = [0, 0];
let [wantsPolling, isSignedOut, shownPlace] = [false, false, null];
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

/** What every view is given. `now` is the time that the page stands at. */
async function findMoment(at) {
  const status = await getJson("/v1/status", { at });
  const isLive = !at;
  head = isLive ? status.seq : await lastSeq(status.seq);
  const asked = isLive ? Date.now() : at.includes("T") ? Date.parse(at) : 0;
  return {
    status,
    head,
    isLive,
    at: isLive ? null : status.seq,
    now: Math.max(asked || 0, Date.parse(status.time)),
    redraw,
    poll: () => (wantsPolling = true),
  };
}

async function draw() {
  const choices = route();
  wantsPolling = false;
  const moment = await findMoment(choices.at);
  const view = VIEWS.get(choices.view) ?? jobs;
  const [content, history] = await Promise.all([view(moment, choices), slider(moment)]);
  isSignedOut = false;
  document.title = `${choices.view === "job" ? choices.job : view.name} · orch`;
  document.body.classList.toggle("past", !moment.isLive);
  patch(top, topBar(moment));
  const trouble = moment.status.problem ?? moment.status.damage?.[0];
  patch(problem, trouble && h("p", trouble));
  patch(footer, history);
  show(content, JSON.stringify([view.name, choices.namespace, choices.job]));
}

function show(content, place) {
  if (place !== shownPlace) window.scrollTo(0, 0);
  shownPlace = place;
  const old = main.querySelector(".output");
  const follows = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 20;
  patch(main, content);
  const output = main.querySelector(".output");
  if (follows) output?.scrollTo(0, output.scrollHeight);
}

function showFailure(error) {
  if (!(error instanceof Refusal)) console.error(error);
  isSignedOut = error.kind === "unauthenticated" || (error.kind === "forbidden" && head === null);
  if (isSignedOut) {
    head = null;
    for (const part of [top, problem, footer]) patch(part);
    patch(main, signIn(linkRefusal ?? error));
    return;
  }
  // What cannot be reached stays on show; what was refused must not be taken for the answer.
  const isRefused = error instanceof Refusal && error.kind !== "unavailable";
  wantsPolling = !isRefused;
  if (isRefused) patch(main);
  patch(problem, h("p", error.message, isRefused ? h("a", { href: "#" }, "Back to the present") : "; trying again"));
}

// It asks rather than keeping a stream open, since a browser has six connections for all its tabs.
async function poll() {
  const rested = performance.now() - drawnAt;
  if (!document.hidden && !isSignedOut && drawn === requested && rested > drawingTook * REST_FACTOR) {
    const isStale = wantsPolling || (rested > MAX_QUIET_MS && !route().at);
    if (isStale || (head !== null && head !== (await lastSeq(head).catch(() => null)))) await redraw();
  }
  setTimeout(poll, POLL_MS);
}

async function followAddress() {
  const { secret } = route();
  if (!secret) return redraw();
  linkRefusal = await redeem(secret).catch((refusal) => refusal);
  if (linkRefusal?.kind === "unavailable") setTimeout(followAddress, POLL_MS);
  else choose({ secret: null });
}

document.addEventListener("input", ({ target }) => {
  const { choice } = target.dataset;
  if (choice) choose({ page: null, before: null, [choice]: target.value });
});
window.addEventListener("hashchange", followAddress);
listenToFrame();
listenToSlider();
await followAddress();
setTimeout(poll, POLL_MS);
