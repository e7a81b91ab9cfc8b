// One job: its heading, and the tab that is chosen.

import { getJson, jobPath, nullIf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateAndClock, number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed, linkTo } from "../lib/route.js";
import { eventsCard } from "../views/events.js";
import { jobTable, runs as lately } from "../views/jobs.js";
import { instances } from "./instances.js";
import { jobOrders } from "./orders.js";
import { output } from "./output.js";
import { timeline } from "./timeline.js";
import { definition, historyOf, versions } from "./versions.js";

const TABS = { timeline, instances, output, versions, definition, events };
const TEMPLATE_TABS = { runs, versions, definition, events };
/** Choices that belong to one tab. */
const OF_A_TAB = { before: null, state: null, version: null, attempt: null, stream: null, offset: null, only: null };

/** Whether an event may change what is shown of the chosen job. A run's name begins with its template's. */
export function concernsJob(event, { job }) {
  return event.job === null || event.job === job || event.job.startsWith(`${job}/`);
}

export async function job(moment, choices) {
  const { namespace, job: name = "" } = choices;
  const state = choices.tab === "instances" ? choices.state : null;
  let query;
  const read = (page) => getJson(jobPath(name), (query = { namespace, at: moment.at, state, ...page }));
  const detail = await part.readPage(read, (job) => job.matching ?? job.total).catch(nullIf("not_found"));
  if (!detail) return [h("div.heading", part.title("Jobs", name)), h("div.card", part.note("There is no such job at this moment."))];
  const tabs = detail.is_template ? TEMPLATE_TABS : TABS;
  const tab = Object.hasOwn(tabs, choices.tab) ? choices.tab : Object.keys(tabs)[0];
  const [progress, content] = await Promise.all([rollout(moment, detail), tabs[tab](moment, detail, choices, query)]);
  return [
    h("div.heading", part.title("Jobs", detail.name), part.badge(detail.phase),
      part.tabs("tab", Object.keys(tabs), tab, OF_A_TAB), h("div.tools", jobOrders(moment, detail))),
    facts(detail, moment.now),
    h("div.callouts", progress, detail.message && part.callout(detail.phase === "failed" ? "bad" : "busy", detail.message)),
    content,
  ];
}

function facts(job, now) {
  const { running, healthy, succeeded, failed } = job.counts;
  const counts = [
    `${number(running)} ${part.ofWanted(running, part.wantedOf(job))}`,
    healthy < running && `${number(healthy)} healthy`,
    succeeded && `${number(succeeded)} succeeded`,
    failed && `${number(failed)} failed`,
  ];
  const { template } = job;
  return h("dl.card.facts",
    template
      ? part.fact("Runs", `${number(template.live)} under way, ${number(template.waiting)} waiting`)
      : part.fact("Instances", h("span", counts.filter(Boolean).join(", ")), part.countsBar(job.counts)),
    template && part.fact("Lately", lately(job, now)),
    template?.next_tick && part.fact("Next run", dateAndClock(template.next_tick)),
    part.fact("Kind", job.is_template ? "template" : job.kind),
    part.fact("Namespace", part.name(job.namespace)),
    part.fact("Queue", part.name(job.queue, linkTo("queues"))),
    part.fact("Priority", job.priority),
    part.fact("Version", job.version),
    job.rollout && part.fact("Rollout", part.badge(job.rollout.state)),
    part.fact("In this phase", part.age(job.since, now)));
}

/** How far a rollout has come, or why it failed. */
async function rollout(moment, job) {
  const { state, seq, canaries, awaits = [], reverts, message } = job.rollout ?? {};
  const more = [h("a", { href: changed({ ...OF_A_TAB, tab: "versions" }) }, "Versions"), part.seqLink(seq)];
  const failure = (version, outcome) =>
    part.callout("bad", h("span", h("b", `Version ${version} failed${outcome}`), message && `: ${message}`), more);
  if (state === "failed") return failure(job.version, "");
  if (!part.isUnderWay(job.rollout)) return reverts && failure(reverts, ", and was reverted");
  const [current] = await historyOf(moment, job);
  const wanted = state === "rolling" ? job.counts.wanted : canaries;
  const stage = {
    canary: "waits for its canaries to be healthy",
    promotable: "has healthy canaries, and waits to be promoted",
    rolling: "is rolling out",
  }[state];
  const placed = Math.min(current?.instances ?? 0, wanted);
  return [
    reverts && failure(reverts, ", and is being reverted"),
    part.callout("busy",
      h("span", h("b", `Version ${job.version} `), awaits.length ? `waits for ${awaits.join(", ")}` : stage),
      h("div.meter", h("span.dim", `${number(placed)} of ${number(wanted)} placed`), part.bar([["busy", placed]], wanted)), more),
  ];
}

function runs({ now }, { name, namespace, template }) {
  const all = h("a", { href: linkTo("jobs", { namespace, search: `${name}/` }) }, "All runs");
  return part.card("Latest runs", all, jobTable(template?.children ?? [], now, "It has had no run."));
}

function events(moment, { namespace, name }) {
  return eventsCard(moment, { namespace, job: name });
}
