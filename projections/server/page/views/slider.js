// The slider that moves the whole page through history.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button, percent } from "../lib/parts.js";
import { MAX_SEARCHED, Recent } from "../lib/recent.js";
import { changed, choose } from "../lib/route.js";

/** The kinds of event that are marked along it, with their tones. */
const LANDMARKS = { job_submitted: "accent", job_rollout_changed: "bad", host_lost: "bad", host_drain_started: "busy", leader_elected: "idle" };
const MAX_LANDMARKS = 100;
/** How far back they are looked for until the user turns to the slider, in events of any kind. */
const GLANCE = 2000;
/** Browsers refuse an address that changes too often. */
const DRAG_STEP_MS = 120;

const recent = new Recent(MAX_LANDMARKS);
let [landmarks, searched, isSearching] = [[], null, false];
/** Where the user has moved it, until the address says so too. */
let dragged = null;

/** The page does not wait for this search, which can be long. */
async function findLandmarks({ status, head, isLive, redraw }) {
  const isInUse = !isLive || document.querySelector("#history:is(:hover, :focus-within)");
  const [last, depth] = [isLive ? status.seq : head, isInUse ? MAX_SEARCHED : GLANCE];
  if (isSearching || (searched?.last === last && searched.depth >= depth)) return;
  isSearching = true;
  const kind = Object.keys(LANDMARKS).join();
  // The views report a server that fails.
  const found = await recent.upTo({ kind }, status.first_seq, last, depth).catch(() => null);
  isSearching = false;
  if (!found) return;
  const marked = found.events.filter(({ kind, state }) => kind !== "job_rollout_changed" || state === "failed");
  landmarks = [...landmarks.filter(({ seq }) => seq < found.from), ...marked].slice(-MAX_LANDMARKS);
  searched = { last, depth };
  redraw();
}

export function slider(moment) {
  const { status: { first_seq: first }, head, isLive, now } = moment;
  const seq = isLive ? head : moment.status.seq;
  findLandmarks(moment);
  const place = (at) => percent((at - first) / Math.max(head - first, 1));
  const landmark = ({ seq, kind, state, job, host, server, time }) =>
    h("a", {
      href: changed({ at: seq }),
      tabindex: -1,
      title: `${format.dateAndClock(time)} ${state ? `rollout ${state}` : format.words(kind)}: ${job ?? host ?? server}`,
      "data-tone": LANDMARKS[kind],
      style: `left: ${place(seq)}`,
    });
  const range = h("input", { id: "slider", type: "range", min: first, max: head, value: seq, "aria-label": "Moment in history" });
  return [
    h("div.moment",
      h("input", { id: "time", type: "datetime-local", step: 1, value: format.localTime(now).slice(0, 19), "aria-label": "Go to a time" }),
      h("span.dim", { id: "position" }, `event ${format.number(seq)} of ${format.number(head)}`)),
    button("‹", "One event back", seq > first && changed({ at: seq - 1 })),
    h("div.track", { style: `--place: ${isLive ? "100%" : place(seq)}` },
      range,
      h("div.landmarks", landmarks.filter((event) => event.seq >= first && event.seq <= head).map(landmark))),
    button("›", "One event on", seq < head && changed({ at: seq + 1 })),
    h("a.button.live", { href: changed({ at: null }), "aria-current": isLive && "true" }, isLive ? "Live" : "Go live"),
  ];
}

/** Drawing leaves a focused slider alone. Once the user has let go, it follows the page again. */
export function settleSlider() {
  const range = document.querySelector("#slider:not(:active)");
  if (range && !dragged) range.value = range.defaultValue;
}

export function listenToSlider(redraw) {
  for (const kind of ["pointerenter", "focusin"]) document.getElementById("history").addEventListener(kind, redraw);
  const follow = () => {
    choose({ ...dragged, before: null });
    dragged = null;
  };
  document.addEventListener("input", ({ target }) => {
    if (target.id !== "slider") return;
    if (!dragged) setTimeout(follow, DRAG_STEP_MS);
    dragged = { at: target.value === target.max ? null : target.value };
  });
  document.addEventListener("change", ({ target }) => {
    if (target.id !== "time" || !target.value) return;
    const time = new Date(target.value);
    choose({ at: time < Date.now() ? time.toISOString() : null, before: null });
  });
}
