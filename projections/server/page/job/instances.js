// A job's instances, with their health and what they use.

import { jobPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, cores, number, sum, words } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";
import { measured, usageMeter } from "../lib/usage.js";
import { isActive, restartButton } from "./orders.js";
import { instanceKey } from "./past.js";
import { historyOf } from "./versions.js";

const STATES = ["pending", "starting", "running", "succeeded", "failed", "stopped", "lost"];

/** `query` is the one that gave this page of the job. */
export async function instances(moment, job, { state: filter }, query) {
  const runs = job.instances.some(({ state }) => state === "running");
  const measures = (runs && measured(moment, jobPath(job.name), query)?.instances) || [];
  const versions = runs ? await historyOf(moment, job) : [];
  const row = (instance) => {
    const { group, index, state, healthy, host, version, outdated, evicted, ports, tasks, attempt, exit_code, reason, message } = instance;
    const isRunning = state === "running";
    const usages = measures.find((one) => one.attempt === attempt)?.tasks.map((task) => task.usage).filter(Boolean) ?? [];
    const specs = versions.find((one) => one.version === version)?.spec.groups[group]?.tasks ?? {};
    const reserved = tasks.filter((task) => task.state === "running").map((task) => specs[task.name]?.resources ?? {});
    const use = (resource, show) =>
      isRunning && usageMeter(usages.length ? sum(usages, (one) => one[resource]) : null, sum(reserved, (one) => one[resource] ?? 0), show);
    const restarts = sum(tasks, (task) => task.restarts);
    const trouble = [exit_code && `exit code ${exit_code}`, message ?? (reason && words(reason))].filter(Boolean).join(": ");
    return [
      part.name(instanceKey(instance), changed({ tab: "timeline", group, index, state: null, ...(filter && { page: null }) })),
      part.badge(evicted && isRunning ? "stopping" : state),
      healthy === null ? isRunning && h("span.dim", "no checks") : part.badge(healthy ? "healthy" : "unhealthy"),
      part.hostLink(host),
      [version, outdated && [" ", part.chip("outdated", "busy")]],
      use("cpu_millis", cores),
      use("memory_bytes", bytes),
      h("div.chips", Object.entries(ports).map(([label, port]) => part.chip(`${label} ${port}`))),
      restarts ? part.chip(number(restarts), "bad") : attempt && "0",
      part.message(trouble),
      attempt && h("div.titled",
        h("a", { href: changed({ tab: "output", group, index, attempt, task: null, state: null }) }, "output"),
        isActive(job) && restartButton(moment, job, instance)),
    ];
  };
  const headings = ["Instance", "State", "Health", "Host", "Version", "CPU", "Memory", "Ports", "Restarts", "Message", ""];
  const table = part.table("instances", headings, job.instances.map(row), filter ? "No instance is in this state." : "It has no instances.");
  return part.card("Instances", part.select("state", "All states", STATES), table, part.pager(job.matching ?? job.total));
}
