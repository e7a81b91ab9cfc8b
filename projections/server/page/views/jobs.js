import { getJson, jobPath, nullIf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed, jobLink } from "../lib/route.js";
import { totals } from "./totals.js";

export async function jobs({ at, status, overview, now }, { namespace, phase, queue, search: typed }) {
  const search = typed?.trim();
  const { jobs, total } = await part.readPage((page) => getJson("/v1/overview/jobs", { at, namespace, phase, queue, search, ...page }));
  // A retired job is on no list, and is found by its whole name.
  const mayBeRetired = search && !at && !phase && !queue && total < part.PAGE_ROWS && !jobs.some((job) => job.name === search);
  const retired = mayBeRetired && (await getJson(jobPath(search), { namespace, limit: 0 }).catch(nullIf("not_found", "invalid", "forbidden")));
  const tools = [
    queue && h("a.chip", { href: changed({ queue: null, page: null }), title: "Show all queues" }, `queue ${queue} ×`),
    part.search("search", "Name"),
    part.select("namespace", "All namespaces", overview.namespaces),
    part.select("phase", "All phases", Object.keys(overview.jobs)),
  ];
  const whenEmpty = status.total_jobs || search
    ? "No job matches. A retired job is found by its namespace and whole name."
    : "There are no jobs. Try: orch run -- echo hello";
  const shown = retired ? [{ ...retired, isRetired: true }, ...jobs] : jobs;
  return [totals(overview), part.card("Jobs", tools, jobTable(shown, now, whenEmpty), part.pager(total))];
}

export function jobTable(jobs, now, whenEmpty) {
  const headings = ["Job", "Phase", "Instances", "Kind", "Queue", "Since", "Message"];
  return part.table("jobs", headings, jobs.map((job) => row(job, now)), whenEmpty);
}

/** How a template's runs have gone. */
export function runs({ runs }, now) {
  if (runs?.failed) return part.badge("failed", `last ${counted(runs.failed, "run")} failed`);
  return h("span.dim", runs?.last_success ? ["succeeded ", part.age(runs.last_success, now), " ago"] : "no success yet");
}

function row(job, now) {
  const { counts: { running, succeeded }, rollout } = job;
  const progress = h("span", number(running + succeeded), h("span.dim", ` of ${number(part.wantedOf(job))}`));
  const isUnsettled = part.isUnderWay(rollout) || rollout?.state === "failed";
  const reverted = rollout?.reverts && `version ${rollout.reverts} was reverted: ${rollout.message}`;
  return [
    h("div.titled", part.name(job.name, jobLink(job.namespace, job.name)), part.namespaceChip(job.namespace), job.isRetired && part.chip("retired")),
    h("div.titled", part.badge(job.phase), isUnsettled && part.badge(rollout.state, `v${job.version} ${rollout.state}`)),
    job.is_template ? runs(job, now) : h("div.meter", progress, part.countsBar(job.counts)),
    job.is_template ? "template" : job.kind,
    part.name(job.queue),
    part.age(job.since, now),
    part.message(job.message ?? (reverted || rollout?.message)),
  ];
}
