// The slider that moves the whole page through history.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button, percent } from "../lib/parts.js";
import { Recent } from "../lib/recent.js";
import { changed, choose } from "../lib/route.js";

/** The kinds of event that are marked along it, with their tones. */
const LANDMARKS = { job_submitted: "accent", host_lost: "bad", host_drain_started: "busy", leader_elected: "idle" };
const MAX_LANDMARKS = 100;
/** Browsers refuse an address that changes too often. */
const DRAG_STEP_MS = 120;

const recent = new Recent(MAX_LANDMARKS);
let [landmarks, searchedTo, isSearching] = [[], null, false];
/** Where the user has moved it, until the address says so too. */
let dragged = null;

/** The page does not wait for this search, which can be long. */
async function findLandmarks({ status, head, redraw }) {
  if (isSearching || searchedTo === head) return;
  isSearching = true;
  const kind = Object.keys(LANDMARKS).join();
  // The views report a server that fails.
  const found = await recent.upTo({ kind }, status.first_seq, head).catch(() => null);
  isSearching = false;
  if (!found) return;
  const isNews = found.events.at(-1)?.seq !== landmarks.at(-1)?.seq;
  [landmarks, searchedTo] = [found.events, head];
  if (isNews) redraw();
}

export function slider(moment) {
  const { status: { seq, first_seq: first }, head, isLive, now } = moment;
  findLandmarks(moment);
  const place = (at) => percent((at - first) / Math.max(head - first, 1));
  const landmark = ({ seq, kind, job, host, server, time }) =>
    h("a", {
      href: changed({ at: seq }),
      tabindex: -1,
      title: `${format.dateAndClock(time)} ${format.words(kind)}: ${job ?? host ?? server}`,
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

export function listenToSlider() {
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
