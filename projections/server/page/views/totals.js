// The tiles above the lists of jobs and hosts.

import { h } from "../lib/dom.js";
import { bytes, cores, number, sum } from "../lib/format.js";
import * as part from "../lib/parts.js";

export function totals({ jobs, instances, hosts, capacity, used }) {
  const spread = (title, counts, good, bad) => {
    const entries = Object.entries(counts);
    const all = sum(entries, ([, count]) => count);
    const picture = part.bar(entries.map(([state, count]) => [part.toneOf(state), count]), all);
    const trouble = counts[bad] > 0 && part.badge(bad, `${number(counts[bad])} ${bad}`);
    return part.tile([title, trouble], number(counts[good] ?? 0), `of ${number(all)} ${good}`, picture);
  };
  const reserved = (title, resource, show, unit) =>
    part.tile(title, show(used[resource]), `of ${show(capacity[resource])}${unit}`, part.useBar(used[resource], capacity[resource]));
  const unhealthy = instances.running - instances.healthy;
  return h("div.tiles",
    spread("Jobs", jobs, "running", "failed"),
    part.tile(["Instances", unhealthy > 0 && part.badge("unhealthy", `${number(unhealthy)} unhealthy`)],
      number(instances.running), part.ofWanted(instances.running, instances.wanted), part.countsBar(instances)),
    spread("Hosts", hosts, "ready", "lost"),
    reserved("CPU reserved", "cpu_millis", cores, " cores"),
    reserved("Memory reserved", "memory_bytes", bytes, ""));
}
