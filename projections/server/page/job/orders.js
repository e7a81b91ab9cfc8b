// The orders that a job takes as it stands.

import { jobPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { jobName, number } from "../lib/format.js";
import { field, orderButton } from "../lib/orders.js";
import { isUnderWay } from "../lib/parts.js";

const FINISHED = ["completed", "stopped", "failed"];
export const isActive = ({ phase }) => phase === "pending" || phase === "running";

const named = (job) => jobName(job.namespace, job.name);
const order = ({ name, namespace }, body) => ({ path: jobPath(name, "/order"), query: { namespace }, body });
const button = (moment, order) => orderButton(moment, "orders_jobs", order);

export function jobOrders(moment, job) {
  const runs = isActive(job) && !job.is_template;
  const isFinished = FINISHED.includes(job.phase);
  const awaitsPromotion = runs && ["canary", "promotable"].includes(job.rollout?.state);
  return [
    awaitsPromotion && promote(job),
    isActive(job) && job.version > 1 && revert(job),
    runs && job.kind !== "system" && scale(job),
    runs && restart(job),
    isFinished ? start(job) : job.phase !== "stopping" && stop(job),
  ].map((order) => button(moment, order));
}

export const revertButton = (moment, job, version) => button(moment, revert(job, version));

export function restartButton(moment, job, { group, index }) {
  return button(moment, {
    label: "Restart",
    question: `Restart ${named(job)}/${group}/${index}?`,
    detail: "This instance is replaced by a new attempt.",
    request: () => order(job, { restart: { group, index } }),
  });
}

const promote = (job) => ({
  label: "Promote",
  question: `Promote version ${job.version} of ${named(job)}?`,
  detail: "The other instances are replaced with the version that the canaries run.",
  isNext: job.rollout.state === "promotable",
  request: () => order(job, "promote"),
});

const revert = (job, version = null) => ({
  label: version ? "Revert to this" : "Revert",
  question: `Revert ${named(job)} to ${version ? `version ${version}` : "its last healthy version"}?`,
  detail: `It is submitted again with the present counts, and replaces version ${job.version}${isUnderWay(job.rollout) ? ", whose rollout ends" : ""}.`,
  isHarsh: true,
  request: () => order(job, { revert: { version } }),
});

function scale(job) {
  const groups = Object.entries(job.groups);
  const fields = () => {
    const count = h("input", { name: "count", type: "number", min: 0, max: 2 ** 32 - 1, required: true, value: groups[0][1].count });
    const group = h("select", { name: "group" }, groups.map(([name, { count }]) => h("option", { value: name }, `${name} (${number(count)})`)));
    group.addEventListener("input", () => (count.value = job.groups[group.value].count));
    return [groups.length > 1 && field("Group", group), field("Count", count)];
  };
  return {
    label: "Scale",
    question: `Scale ${named(job)}?`,
    detail: `Instances are added, or the last ones stopped. The rest of version ${job.version} stays, and nothing restarts.`,
    fields,
    request: ({ group = groups[0][0], count }) => order(job, { scale: { group, count: Number(count) } }),
  };
}

const restart = (job) => ({
  label: "Restart",
  question: `Restart ${named(job)}?`,
  detail: job.kind === "batch" ? "Its instances are stopped, and the whole job runs again." : "Its instances are replaced in turns.",
  isHarsh: job.kind === "batch",
  request: () => order(job, { restart: {} }),
});

const start = (job) => ({
  label: "Start",
  question: `Start ${named(job)}?`,
  detail: `It runs again, from version ${job.version}.`,
  request: () => order(job, "start"),
});

const stop = (job) => ({
  label: "Stop",
  question: `Stop ${named(job)}?`,
  detail: `${job.is_template ? "It starts no more runs." : "All its instances are stopped."} Its history and output stay, and it can be started again.`,
  isHarsh: true,
  request: () => ({ path: jobPath(job.name, "/stop"), query: { namespace: job.namespace } }),
});
