import { h } from "../lib/dom.js";
import { bytes, cores, number, sum } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { jobLink } from "../lib/route.js";

/** The order of the list. Other phases come first, since they are on their way somewhere. */
const PHASE_ORDER = ["running", "failed", "suspended", "completed", "stopped"];
const FINISHED = ["completed", "stopped", "failed"];

export function jobs({ status, now }, { namespace, phase }) {
  const distinct = (field) => [...new Set(status.jobs.map((job) => job[field]))].sort();
  const shown = status.jobs
    .filter((job) => (!namespace || job.namespace === namespace) && (!phase || job.phase === phase))
    .filter(part.matchesSearch((job) => job.name, (job) => job.queue))
    .sort((one, other) => PHASE_ORDER.indexOf(one.phase) - PHASE_ORDER.indexOf(other.phase));
  const tools = [
    part.search("search", "Name or queue"),
    part.select("namespace", "All namespaces", distinct("namespace")),
    part.select("phase", "All phases", distinct("phase")),
  ];
  const headings = ["Job", "Phase", "Instances", "Kind", "Queue", "Since", "Message"];
  const whenEmpty = status.jobs.length ? "No job matches." : "There are no jobs. Try: orch run -- echo hello";
  const rows = part.pageOf(shown).map((job) => row(job, now));
  return [
    overview(status),
    part.card("Jobs", tools, part.table("jobs", headings, rows, whenEmpty), part.pager(shown.length)),
  ];
}

function row(job, now) {
  const { running, succeeded } = job.counts;
  const progress = h("span", number(running + succeeded), h("span.dim", ` of ${number(part.wantedOf(job))}`));
  return [
    h("div.titled", part.name(job.name, jobLink(job.namespace, job.name)), job.namespace !== "default" && part.chip(job.namespace)),
    part.badge(job.phase),
    !job.is_template && h("div.meter", progress, part.countsBar(job.counts)),
    job.is_template ? "template" : job.kind,
    part.name(job.queue),
    part.age(job.since, now),
    h("span.message", { title: job.message }, job.message),
  ];
}

export function overview({ jobs, hosts }) {
  const having = (items, field, value) => items.filter((item) => item[field] === value).length;
  const spread = (items, field) => {
    const values = [...new Set(items.map((item) => item[field]))].sort().reverse();
    return part.bar(values.map((value) => [part.toneOf(value), having(items, field, value)]), items.length);
  };
  const unfinished = jobs.filter((job) => !FINISHED.includes(job.phase));
  const counts = Object.fromEntries(
    ["wanted", "running", "healthy", "succeeded", "failed"].map((count) => [count, sum(unfinished, (job) => job.counts[count])]),
  );
  const present = hosts.filter((host) => host.state !== "lost");
  const use = (title, resource, show, unit) => {
    const [used, capacity] = ["used", "capacity"].map((side) => sum(present, (host) => host[side][resource]));
    return part.tile(title, show(used), `of ${show(capacity)}${unit}`, part.useBar(used, capacity));
  };
  return h("div.tiles",
    part.tile("Jobs", number(having(jobs, "phase", "running")), `of ${number(jobs.length)} running`, spread(jobs, "phase")),
    part.tile("Instances", number(counts.running), `of ${number(counts.wanted)} running`, part.countsBar(counts)),
    part.tile("Hosts", number(having(hosts, "state", "ready")), `of ${number(hosts.length)} ready`, spread(hosts, "state")),
    use("CPU", "cpu_millis", cores, " cores"),
    use("Memory", "memory_bytes", bytes, ""));
}
