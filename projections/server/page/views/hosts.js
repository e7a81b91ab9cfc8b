import { h } from "../lib/dom.js";
import { bytes, cores, dateAndClock, number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { eventsCard } from "./events.js";
import { overview } from "./jobs.js";

const pairs = (map) => Object.entries(map).map(([key, value]) => `${key}=${value}`);

export async function hosts(moment, { host: chosen, state }) {
  const { status, now } = moment;
  if (chosen) return host(moment, chosen);
  const shown = status.hosts
    .filter((host) => !state || host.state === state)
    .filter(part.matchesSearch((host) => host.name, (host) => pairs(host.labels).join(" ")));
  const tools = [
    part.search("search", "Name or label"),
    part.select("state", "All states", status.hosts.map((host) => host.state).sort()),
  ];
  const whenEmpty = status.hosts.length ? "No host matches." : "No host has joined.";
  return [
    overview(status),
    part.card("Hosts", tools, table(part.pageOf(shown), now, whenEmpty), part.pager(shown.length)),
  ];
}

async function host(moment, name) {
  const found = moment.status.hosts.filter((host) => host.name === name);
  const attributes = found.map((host) => h("div.chips.padded", pairs(host.attributes).map((pair) => part.chip(pair))));
  return [
    part.card(part.name(name), null, table(found, moment.now, "There is no such host at this moment."), attributes),
    await eventsCard(moment, { host: name }),
  ];
}

function table(hosts, now, whenEmpty) {
  const row = (host) => [
    part.hostLink(host.name),
    part.badge(host.state),
    part.meter(host.used.cpu_millis, host.capacity.cpu_millis, cores),
    part.meter(host.used.memory_bytes, host.capacity.memory_bytes, bytes),
    number(host.instances),
    part.age(host.since, now),
    h("div.chips",
      pairs(host.labels).map((label) => part.chip(label)),
      Object.entries(host.devices).map(([kind, { ids, used }]) => part.chip(`${kind} ${used} of ${ids.length}`, "accent")),
      host.taints.map((taint) => part.chip(taint, "busy")),
      host.drain_deadline && part.chip(`drains until ${dateAndClock(host.drain_deadline)}`, "busy"),
      host.obstacles.map((obstacle) => part.chip(obstacle, "bad"))),
  ];
  const headings = ["Host", "State", "CPU", "Memory", "Instances", "Since", "Labels, devices and taints"];
  return part.table("hosts", headings, hosts.map(row), whenEmpty);
}
