// Follows the log for as long as the tab is visible.

import { eventBatches, getFresh } from "./api.js";

/** After so many events it rests, and then leaps to the end, so that a flood is not read in full. */
const EVENTS_AT_A_STRETCH = 2000;
const REST_MS = 1000;
/** A browser has six connections for all its tabs. Further tabs look at the end of the log after each rest. */
const MAX_FOLLOWING_TABS = 3;

let isFollowing = false;

/**
 * Calls `leap(seq)` with the end of the log, `hear(events)` with what follows it, and `fail(refusal)`
 * if that breaks off. It gives up once the caller's rights have ended.
 */
export async function follow({ leap, hear, fail }) {
  if (isFollowing) return;
  for (isFollowing = true; isFollowing; await new Promise((resolve) => setTimeout(resolve, REST_MS))) {
    while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const hiding = new AbortController();
    const { signal } = hiding;
    document.addEventListener("visibilitychange", () => hiding.abort(), { signal });
    try {
      const { seq } = await getFresh("/v1/status", { limit: 0 });
      leap(seq);
      await inTurn(async () => {
        const query = { from: seq + 1, follow: true, limit: EVENTS_AT_A_STRETCH };
        for await (const events of eventBatches(query, signal)) if (events.length) hear(events);
      });
    } catch (refusal) {
      if (!signal.aborted) fail(refusal);
      if (["unauthenticated", "forbidden"].includes(refusal.kind)) break;
    } finally {
      hiding.abort();
    }
  }
  isFollowing = false;
}

/** Does `work` unless too many other tabs do. */
async function inTurn(work, place = 0) {
  if (!navigator.locks) return work();
  if (place === MAX_FOLLOWING_TABS) return;
  await navigator.locks.request(`orch.stream.${place}`, { ifAvailable: true }, (lock) => (lock ? work() : inTurn(work, place + 1)));
}
