// A job's events, folded into what its timeline draws. Every entry keeps its `seq`, so one fold
// serves all earlier moments too, and the slider costs no second reading.

import { eventBatches } from "../lib/api.js";

/** How far back from the page's moment the log is read, in events of any job. */
const SPAN = 250_000;
/** The start moves in such steps, so that a small move of the slider needs no new reading. */
const STEP = 50_000;

export const instanceKey = ({ group, index }) => `${group}/${index}`;

class Past {
  /** `{seq, time, state}`. */
  phases = [];
  /** By `seq`: `{seq, time, invitations, answers, closed, awards}`. */
  offers = new Map();
  /** By instance: a list of `{id, host, offer, steps}`, where a step is `{seq, time, state, note}`. */
  attempts = new Map();
  /** The reading that is under way, and what ended the last one early. */
  reading = null;
  failure = null;
  #lastClosed = null;

  constructor(key, filter, from) {
    Object.assign(this, { key, filter, from, next: from });
  }

  readTo(to) {
    if (this.next > to) return null;
    this.reading ??= this.#read(to)
      .catch((failure) => (this.failure = failure))
      .finally(() => (this.reading = null));
    return this.reading;
  }

  async #read(to) {
    for await (const batch of eventBatches({ ...this.filter, from: this.next, to })) {
      if (this !== current) return;
      for (const event of batch) this.#apply(event);
    }
    this.next = to + 1;
  }

  #apply(event) {
    const at = { seq: event.seq, time: Date.parse(event.time) };
    const offer = this.offers.get(event.offer);
    this.next = event.seq + 1;
    switch (event.kind) {
      case "job_submitted":
        if (event.version === 1) this.phases.push({ ...at, state: "pending" });
        return;
      case "job_phase_changed":
        return this.phases.push({ ...at, state: event.phase, note: event.message });
      case "job_stop_requested":
        return this.phases.push({ ...at, state: "stopping", note: event.message });
      case "job_stopped":
        return this.phases.push({ ...at, state: "stopped" });
      case "job_offered":
        return this.offers.set(event.seq, { ...at, invitations: event.invitations, answers: [], awards: [] });
      case "job_bid":
      case "job_declined":
        return offer?.answers.push({ ...event, ...at, ports: null });
      case "job_offer_closed":
        if (offer) offer.closed = { ...at, silent: event.silent ?? [] };
        this.#lastClosed = offer;
        return;
      case "job_scheduled": {
        // An offer's awards follow its closing, in the same record.
        const won = this.#lastClosed?.closed.time === at.time ? this.#lastClosed : null;
        won?.awards.push({ seq: at.seq, host: event.host, group: event.group });
        return this.#step(event, { ...at, state: "pending" }, won);
      }
      case "job_state_updated": {
        const state = event.state === "running" && event.unhealthy ? "unhealthy" : event.state;
        return this.#step(event, { ...at, state, note: event.message ?? event.reason });
      }
      case "job_evicted":
        return this.#step(event, { ...at, state: "stopping", note: event.message ?? event.reason });
    }
  }

  #step(event, step, offer) {
    const key = instanceKey(event);
    if (!this.attempts.has(key)) this.attempts.set(key, []);
    const attempts = this.attempts.get(key);
    let attempt = attempts.findLast(({ id }) => id === event.attempt);
    if (!attempt) attempts.push((attempt = { id: event.attempt, host: event.host, offer, steps: [] }));
    if (attempt.steps.at(-1)?.state !== step.state) attempt.steps.push(step);
  }
}

let current = null;

/** The fold for a job at a moment. One is kept. */
export function pastOf(job, { status, head }) {
  const key = JSON.stringify([job.namespace, job.name, job.first_seq]);
  const from = Math.max(job.first_seq, status.first_seq, Math.floor((status.seq - SPAN) / STEP) * STEP);
  const fits = current?.key === key && current.from <= from && from - current.from < SPAN && current.next <= head + 1;
  if (!fits) current = new Past(key, { namespace: job.namespace, job: job.name }, from);
  return current;
}
