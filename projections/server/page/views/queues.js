import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, amounts, number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { linkTo } from "../lib/route.js";

const RESOURCES = { cpu: "cpu_millis", memory: "memory_bytes" };

export async function queues({ at, overview }) {
  const capacity = (dimension) => overview.capacity[RESOURCES[dimension]];
  const { queues, total } = await part.readPage((page) => getJson("/v1/queues", { at, ...page }));
  const headings = ["Queue", "State", "Weight", "CPU", "Memory", "Waits for", "Terms"];
  const rows = queues.map((queue) => row(queue, capacity));
  const key = h("span.dim", "Bars show each queue's use and share, within the whole cluster");
  return part.card("Queues", key, part.table("queues", headings, rows, "There are no queues."), part.pager(total));
}

function row(queue, capacity) {
  const share = (dimension) => {
    const [used, deserved] = [queue.used[dimension] ?? 0, queue.deserved[dimension] ?? 0];
    const within = Math.min(used, deserved);
    return h("div.meter",
      h("span", amount(dimension, used), h("span.dim", ` of a share of ${amount(dimension, deserved)}`)),
      part.bar([["accent", within], ["busy", used - within], ["idle", deserved - within]], capacity(dimension)));
  };
  const term = (name) => amounts(queue[name]) && part.chip(`${name}: ${amounts(queue[name])}`);
  return [
    part.name(queue.name, linkTo("jobs", { queue: queue.name })),
    part.badge(queue.closed ? "closed" : "open"),
    number(queue.weight),
    share("cpu"),
    share("memory"),
    amounts(queue.waiting) || h("span.dim", "nothing"),
    h("div.chips", term("guarantee"), term("cap"), !queue.reclaimable && part.chip("not reclaimable")),
  ];
}
