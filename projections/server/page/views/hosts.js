import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, cores, number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { host, marks } from "./host.js";
import { totals } from "./totals.js";

export async function hosts(moment, { host: chosen, state, search }) {
  if (chosen) return host(moment, chosen);
  const { at, status, overview, now } = moment;
  const { hosts, total } = await part.readPage((page) => getJson("/v1/hosts", { at, state, search: search?.trim(), ...page }));
  const row = (host) => [
    part.hostLink(host.name),
    part.badge(host.state),
    part.meter(host.used.cpu_millis, host.capacity.cpu_millis, cores),
    part.meter(host.used.memory_bytes, host.capacity.memory_bytes, bytes),
    number(host.instances),
    part.age(host.since, now),
    h("div.chips", marks(host)),
  ];
  const tools = [part.search("search", "Name or label"), part.select("state", "All states", Object.keys(overview.hosts))];
  const headings = ["Host", "State", "CPU", "Memory", "Instances", "Since", "Labels, devices and taints"];
  const whenEmpty = status.total_hosts ? "No host matches." : "No host has joined.";
  return [
    totals(overview),
    part.card("Hosts", tools, part.table("hosts", headings, hosts.map(row), whenEmpty), part.pager(total)),
    moment.isLive && servers(status),
  ];
}

function servers({ servers }) {
  const row = ({ name, role, version, format }) => [part.name(name), part.badge(role ?? "silent"), version, format];
  return part.card("Servers", null, part.table("servers", ["Server", "Role", "Version", "Log format"], servers.map(row), "None is known."));
}
