// One job: its heading, and the tab that is chosen.

import { getJson, jobPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, sum, words } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed, linkTo } from "../lib/route.js";
import { eventsCard } from "../views/events.js";
import { output } from "./output.js";
import { timeline } from "./timeline.js";

const TABS = new Map(Object.entries({ timeline, instances, output, events }));

export async function job(moment, choices) {
  const { namespace, job: name = "" } = choices;
  const page = (offset) => getJson(jobPath(name), { namespace, at: moment.at, offset, limit: part.PAGE_ROWS });
  let detail;
  try {
    detail = await page(part.pageOffset());
  } catch (refusal) {
    if (refusal.kind !== "not_found") throw refusal;
    return [h("div.heading", title(name)), h("div.card", part.note("There is no such job at this moment."))];
  }
  if (part.pageOffset(detail.total) !== part.pageOffset()) detail = await page(part.pageOffset(detail.total));
  const tab = TABS.get(choices.tab) ?? timeline;
  return [heading(detail, moment), await tab(moment, detail, choices)];
}

function title(name) {
  return h("h1", h("a.dim", { href: linkTo("jobs") }, "Jobs"), h("span.dim", "/"), part.name(name));
}

function heading(job, { now }) {
  const fact = (term, ...value) => h("div", h("dt", term), h("dd", value));
  const { running, succeeded, failed } = job.counts;
  const counts = [`${number(running)} of ${number(part.wantedOf(job))} running`, succeeded && `${number(succeeded)} succeeded`, failed && `${number(failed)} failed`];
  return [
    h("div.heading", title(job.name), part.badge(job.phase), part.tabs("tab", [...TABS.keys()])),
    h("dl.card.facts",
      fact("Instances", counts.filter(Boolean).join(", "), part.countsBar(job.counts)),
      fact("Kind", job.is_template ? "template" : job.kind),
      fact("Namespace", part.name(job.namespace)),
      fact("Queue", part.name(job.queue)),
      fact("Priority", job.priority),
      fact("Version", job.version),
      job.rollout && fact("Rollout", part.badge(job.rollout.state)),
      fact("In this phase", part.age(job.since, now))),
    h("div", job.message && h("p.callout", { "data-tone": job.phase === "failed" ? "bad" : "busy" }, job.message)),
  ];
}

function instances(_moment, job) {
  const row = ({ group, index, state, healthy, host, version, outdated, ports, tasks, attempt, exit_code, reason, message }) => {
    const trouble = message ?? (reason && words(reason));
    return [
      part.name(`${group}/${index}`),
      part.badge(healthy === false ? "unhealthy" : state),
      part.hostLink(host),
      [version, outdated && [" ", part.chip("outdated", "busy")]],
      h("div.chips", Object.entries(ports).map(([label, port]) => part.chip(`${label} ${port}`))),
      number(sum(tasks, (task) => task.restarts)),
      exit_code,
      attempt && h("a", { href: changed({ tab: "output", group, index, task: null }) }, "output"),
      h("span.message", { title: trouble }, trouble),
    ];
  };
  const headings = ["Instance", "State", "Host", "Version", "Ports", "Restarts", "Exit code", "", "Message"];
  const table = part.table("instances", headings, job.instances.map(row), "It has no instances.");
  return part.card("Instances", null, table, part.pager(job.total));
}

function events(moment, { namespace, name }) {
  return eventsCard(moment, { namespace, job: name });
}
