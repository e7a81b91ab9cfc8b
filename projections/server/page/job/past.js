// A job's events, folded into what its timeline draws. Every entry keeps its `seq`, so one fold
// serves all earlier moments too, and the slider costs no second reading.

import { eventBatches } from "../lib/api.js";
import { words } from "../lib/format.js";

/** How far back from the page's moment the log is read, in events of any job. */
const SPAN = 250_000;
/** The start moves in such steps, so that a small move of the slider needs no new reading. */
const STEP = 50_000;

/** Evictions that no one who runs the job has asked for. */
const FORCED = ["preempted", "reclaimed", "host_shrank", "gang_broken", "launch_deadline"];

export const instanceKey = ({ group, index }) => `${group}/${index}`;

class Past {
  /** `{seq, time, state}`. */
  phases = [];
  /** `{seq, time, state, version, note}`. */
  rollouts = [];
  /** `{seq, time, version, actor}`. */
  submissions = [];
  /** `{seq, time, label, note}`, and for an instance's `{group, index, host, attempt, version}` too. */
  failures = [];
  /** By `seq`: `{seq, time, invitations, answers, closed, awards}`. */
  offers = new Map();
  /** By instance: a list of `{id, host, version, offer, steps}`, where a step is `{seq, time, state, note}`. */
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
        return this.submissions.push({ ...at, version: event.version, actor: event.actor });
      case "job_rollout_changed":
        if (event.state === "failed") this.failures.push({ ...at, label: "rollout failed", note: event.message, version: event.version });
        return this.rollouts.push({ ...at, state: event.state, version: event.version, note: event.reverts ? `It reverts version ${event.reverts}` : event.message });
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
        const attempt = this.#step(event, { ...at, state, note: event.message ?? event.reason });
        this.#fail(event, at, attempt, failureIn(event, attempt));
        attempt.tasks = event.tasks?.map(({ state, restarts }) => ({ state, restarts }));
        return;
      }
      case "job_evicted": {
        const attempt = this.#step(event, { ...at, state: "stopping", note: event.message ?? event.reason });
        attempt.isEvicted = true;
        return this.#fail(event, at, attempt, FORCED.includes(event.reason) && words(event.reason));
      }
    }
  }

  #fail({ group, index, host, message }, at, { id, version }, label) {
    if (label) this.failures.push({ ...at, label, note: message, group, index, host, attempt: id, version });
  }

  #step(event, step, offer) {
    const key = instanceKey(event);
    if (!this.attempts.has(key)) this.attempts.set(key, []);
    const attempts = this.attempts.get(key);
    let attempt = attempts.findLast(({ id }) => id === event.attempt);
    if (!attempt) attempts.push((attempt = { id: event.attempt, host: event.host, version: event.version, offer, steps: [] }));
    if (attempt.steps.at(-1)?.state !== step.state) attempt.steps.push(step);
    return attempt;
  }
}

/** A word or two for what went wrong in a report, if anything did. */
function failureIn({ state, reason, exit_code, tasks = [] }, attempt) {
  if (state === "failed" || state === "lost") return reason ? words(reason) : exit_code ? `exit ${exit_code}` : state;
  if (attempt.isEvicted) return null;
  // A quick restart can come in one report with the crash before it.
  const crashed = tasks.find(({ state, exit_code, restarts = 0 }, place) => {
    const before = attempt.tasks?.[place] ?? { state: "running" };
    const unseen = restarts - (before.restarts ?? 0) - (before.state === "running" ? 0 : 1);
    return exit_code && (unseen > 0 || (state === "starting" && (before.state === "running" || unseen === 0)));
  });
  return crashed && `exit ${crashed.exit_code}`;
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
