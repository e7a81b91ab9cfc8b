// What `orch why` says, of the chosen instance or else of those most worth a look.

import { getJson, jobPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";

const SHOWN_INSTANCES = 2;

export async function why({ at }, { namespace, name, groups }, choices) {
  const { group, index } = Object.hasOwn(groups, choices.group) ? choices : {};
  const query = { namespace, at, group, index, limit: SHOWN_INSTANCES };
  let answer;
  try {
    answer = await getJson(jobPath(name, "/why"), query);
  } catch (refusal) {
    if (refusal.kind !== "not_found") throw refusal;
    return part.card("Why", null, part.note(refusal.message));
  }
  const more = answer.total_placed - answer.placed.length;
  const sections = [
    ...answer.waiting.map(waiting),
    ...answer.under_way.map((text) => h("article", h("p", text))),
    ...answer.placed.map((instance) => placed(instance, name)),
    answer.story.length > 0 && h("article", h("h3", "The job"), part.story(answer.story, name)),
  ].filter(Boolean);
  const tools = group
    ? h("a", { href: changed({ tab: "output", task: null, attempt: null }) }, "Its output")
    : more > 0 && h("span.dim", `Choose a lane for ${format.number(more)} more`);
  return part.card("Why", tools, h("div.why", sections.length ? sections : part.note("Nothing waits, and nothing is placed.")));
}

function waiting({ group, instances, needs, reason }) {
  return h("article",
    h("h3", part.name(group), part.badge("pending", `${format.number(instances)} waiting`)),
    h("p", reason),
    h("p.dim", `Each needs ${format.amounts(needs)}.`));
}

function placed(instance, job) {
  const { group, index, host, state, trouble, verdict } = instance;
  return h("article",
    h("h3", part.name(`${group}/${index}`), h("span.dim", "on"), part.hostLink(host), part.badge(state)),
    [trouble, verdict].filter(Boolean).map((text) => h("p", text)),
    part.story(instance.story, job));
}
