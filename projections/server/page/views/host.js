// One host: what runs on it, and the orders that it takes.

import { getJson, hostPath, nullIf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, cores, counted, dateAndClock, exactDuration, jobName } from "../lib/format.js";
import { field, orderButton } from "../lib/orders.js";
import * as part from "../lib/parts.js";
import { jobLink } from "../lib/route.js";
import { measured, usageMeter } from "../lib/usage.js";
import { eventsCard } from "./events.js";

const DEADLINE_MINUTES = [1, 10, 60, 360, 1440];
const USUAL_DEADLINE_MINUTES = 60;

const pairs = (map) => Object.entries(map).map(([key, value]) => part.chip(`${key}=${value}`));

export function marks(host) {
  return [
    pairs(host.labels),
    Object.entries(host.devices).map(([kind, { ids, used }]) => part.chip(`${kind} ${used} of ${ids.length}`, "accent")),
    host.taints.map((taint) => part.chip(taint, "busy")),
    host.drain_deadline && part.chip(`drains until ${dateAndClock(host.drain_deadline)}`, "busy"),
    host.obstacles.map((obstacle) => part.chip(obstacle, "bad")),
  ];
}

export async function host(moment, name) {
  let shownPage;
  const read = (page) => getJson(hostPath(name), { at: moment.at, ...(shownPage = page) });
  const [host, events] = await Promise.all([part.readPage(read).catch(nullIf("not_found")), eventsCard(moment, { host: name })]);
  if (!host) return [h("div.heading", part.title("Hosts", name)), h("div.card", part.note("There is no such host at this moment.")), events];
  const isDraining = moment.isLive && host.state === "draining";
  const drain = isDraining && (await getJson(hostPath(name, "/drain")).catch(nullIf("forbidden")));
  const usage = host.work.length > 0 && measured(moment, hostPath(name), shownPage);
  const lost = `It stopped answering${host.last_heard ? `, and was last heard at ${dateAndClock(host.last_heard)}` : ""}.`;
  return [
    h("div.heading", part.title("Hosts", name), part.badge(host.state),
      h("div.tools", orders(host).map((order) => orderButton(moment, "orders_hosts", order)))),
    h("dl.card.facts.even",
      part.fact("CPU reserved", part.meter(host.used.cpu_millis, host.capacity.cpu_millis, cores)),
      part.fact("Memory reserved", part.meter(host.used.memory_bytes, host.capacity.memory_bytes, bytes)),
      part.fact(host.state === "lost" ? "Lost for" : "Present for", part.age(host.since, moment.now)),
      part.fact("Labels, devices and taints", h("div.chips", marks(host)))),
    h("div.callouts", host.state === "lost" && part.callout("bad", lost)),
    part.card("What runs here", null, workTable(host, usage?.work ?? [], drain?.remaining ?? [], moment.now), part.pager(host.total)),
    part.card("Attributes", null, h("div.chips.padded", pairs(host.attributes))),
    events,
  ];
}

function workTable(host, measures, leavers, now) {
  const row = (work) => {
    const { namespace, job, kind, group, index, attempt, version, state, evicted, since, resources } = work;
    const usage = measures.find((one) => one.attempt === attempt)?.usage;
    const leaver = leavers.find((one) => ["namespace", "job", "group", "index"].every((field) => one[field] === work[field]));
    return [
      part.name(jobName(namespace, job), jobLink(namespace, job)),
      part.name(`${group}/${index}`, jobLink(namespace, job, { group, index })),
      part.badge(evicted ? "stopping" : state),
      kind,
      version,
      usageMeter(usage?.cpu_millis, resources.cpu_millis, cores),
      usageMeter(usage?.memory_bytes, resources.memory_bytes, bytes),
      part.age(since, now),
      h("a", { href: jobLink(namespace, job, { tab: "output", attempt }) }, "output"),
      leavers.length > 0 && part.message(leaver?.reason),
    ];
  };
  const headings = ["Job", "Instance", "State", "Kind", "Version", "CPU", "Memory", "Since", "", leavers.length > 0 && "Before it leaves"];
  return part.table("work", headings, host.work.map(row), host.instances ? "Nothing that this token may see." : "Nothing runs here.");
}

function orders({ name, state, instances }) {
  const request = (suffix, body) => ({ path: hostPath(name, suffix), body });
  const deadline = (minutes) => h("option", { value: minutes * 60_000, selected: minutes === USUAL_DEADLINE_MINUTES }, exactDuration(minutes * 60_000));
  return [
    state === "ready" && {
      label: "Cordon",
      question: `Cordon ${name}?`,
      detail: "It keeps what it runs, and takes no new work until it is uncordoned.",
      request: () => request("/cordon"),
    },
    ["cordoned", "draining"].includes(state) && {
      label: "Uncordon",
      question: `Uncordon ${name}?`,
      detail: state === "draining" ? "Its drain ends, and it takes work again." : "It takes work again.",
      request: () => request("/uncordon"),
    },
    ["ready", "cordoned"].includes(state) && {
      label: "Drain",
      question: `Drain ${name}?`,
      detail: "It is cordoned. Services move away, each once its replacement is healthy, and batch work may run until the deadline.",
      fields: () => field(`Of its ${counted(instances, "instance")}, evict what is left after`, h("select", { name: "deadline" }, DEADLINE_MINUTES.map(deadline))),
      isHarsh: true,
      request: ({ deadline }) => request("/drain", { deadline_ms: Number(deadline) }),
    },
  ];
}
