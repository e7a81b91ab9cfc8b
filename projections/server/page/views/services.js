import { getJson, nullIf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed, jobLink } from "../lib/route.js";

export async function services({ at, overview }, { namespace, search, service: chosen }) {
  const read = (page) => getJson("/v1/overview/services", { at, namespace, search: search?.trim(), ...page });
  const list = await part.readPage(read).catch(nullIf("forbidden"));
  if (!list) return part.card("Services", null, part.note("This token may not list these services."));
  const key = ({ namespace, name }) => `${namespace}:${name}`;
  const shown = list.services.find((service) => key(service) === chosen) ?? list.services[0];
  const row = (service) => {
    const { namespace, name, healthy, unhealthy, instances } = service;
    const distinct = (of) => [...new Set(instances.flatMap(of))];
    const cells = [
      h("div.titled", part.name(name, changed({ service: key(service) })), part.namespaceChip(namespace)),
      health(service),
      h("div.meter",
        h("span", number(healthy), h("span.dim", ` of ${number(healthy + unhealthy)} healthy`)),
        part.bar([["good", healthy], ["busy", unhealthy]], 1)),
      h("div.chips", distinct(({ job }) => job).map((job) => part.name(job, jobLink(namespace, job)))),
      h("div.chips", distinct(({ tags }) => tags).map((tag) => part.chip(tag))),
    ];
    return h("tr", { "aria-selected": service === shown && "true" }, cells.map((cell) => h("td", cell)));
  };
  const tools = [part.search("search", "Name"), part.select("namespace", "All namespaces", overview.namespaces)];
  const whenEmpty = search || namespace ? "No service matches." : "No job declares a service. A group does so under “services”.";
  const table = part.table("services", ["Service", "State", "Instances", "Jobs", "Tags"], list.services.map(row), whenEmpty);
  return [part.card("Services", tools, table, part.pager(list.total)), shown && endpoints(shown)];
}

/** The jobs of a service without instances may have been stopped on purpose. */
function health({ healthy, unhealthy }) {
  if (!unhealthy) return part.badge(healthy ? "healthy" : "no instances");
  return healthy ? part.badge("unhealthy", "degraded") : part.badge("failed", "down");
}

function endpoints({ namespace, name, healthy, unhealthy, instances }) {
  const row = ({ job, group, index, host, address, port, tags, healthy }) => [
    h("code", address.includes(":") ? `[${address}]` : address, port > 0 && `:${port}`),
    part.badge(healthy ? "healthy" : "unhealthy"),
    part.name(`${job}/${group}/${index}`, jobLink(namespace, job, { group, index })),
    part.hostLink(host),
    h("div.chips", tags.map((tag) => part.chip(tag))),
  ];
  const more = healthy + unhealthy - instances.length;
  return part.card(["Instances of ", part.name(name)], h("span.dim", "Clients find only the healthy ones"),
    part.table("endpoints", ["Address", "Health", "Instance", "Host", "Tags"], instances.map(row), "No instance offers it."),
    more > 0 && part.note(`And ${counted(more, "more instance")}.`));
}
