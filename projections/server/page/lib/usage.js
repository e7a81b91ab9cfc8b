// What tasks use now. That is not in the log, so it is asked for again and again while it is on show.

import { getFresh } from "./api.js";
import { h } from "./dom.js";
import { meter } from "./parts.js";

const MEASURE_EVERY_MS = 2000;

let last = {};

/** The latest answer, if any. The page does not wait for one, since a silent host holds it up. */
export function measured({ isLive, poll, redraw }, path, query) {
  if (!isLive) return null;
  poll();
  const key = JSON.stringify([path, query]);
  if (last.key !== key) last = { key, due: 0 };
  const own = last;
  if (own.due <= performance.now()) {
    own.due = Infinity;
    // The view's own request reports a server that fails.
    getFresh(path, { ...query, usage: true }).catch(() => null).then((answer) => {
      Object.assign(own, { answer, due: performance.now() + MEASURE_EVERY_MS });
      redraw();
    });
  }
  return own.answer;
}

/** What is used of what is reserved, or the latter alone. */
export function usageMeter(used, reserved, show) {
  if (used != null && reserved) return meter(used, reserved, show);
  return used != null ? show(used) : reserved > 0 && h("span.dim", `${show(reserved)} reserved`);
}
