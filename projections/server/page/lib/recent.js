// The latest events that pass a filter. The API reads forwards, so this reads ever wider stretches
// further back, and later only what is new.

import { eventBatches } from "./api.js";

const WIDEST_STRETCH = 20_000;
/** How far back one search goes, in events of any kind. */
export const MAX_SEARCHED = 100_000;

export class Recent {
  #found = null;

  constructor(count) {
    this.count = count;
  }

  /** Gives `{events, from}`: all that pass from `from` to `last`, oldest first. */
  async upTo(filter, first, last, depth = MAX_SEARCHED) {
    const key = JSON.stringify([filter, depth]);
    const known = this.#found;
    const goesOn = known?.key === key && known.last <= last && last - known.last <= this.count * 10;
    let [events, from] = goesOn
      ? [known.events.concat(await this.#read(filter, known.last + 1, last)), known.from]
      : await this.#search(filter, Math.max(first, last - depth), last);
    if (events.length > this.count) {
      events = events.slice(-this.count);
      from = events[0].seq;
    }
    this.#found = { key, events, from, last };
    return this.#found;
  }

  async #search(filter, first, last) {
    let [events, from, width] = [[], last + 1, this.count];
    while (events.length < this.count && from > first) {
      const start = Math.max(first, from - width);
      events = (await this.#read(filter, start, from - 1)).concat(events);
      [from, width] = [start, Math.min(width * 4, WIDEST_STRETCH)];
    }
    return [events, from];
  }

  async #read(filter, from, to) {
    let events = [];
    if (from > to) return events;
    for await (const batch of eventBatches({ ...filter, from, to })) events = events.concat(batch);
    return events;
  }
}
