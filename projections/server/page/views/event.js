// One event, beside any view: what caused it, and what it caused.

import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";

export async function eventPanel({ at }, { event: seq, job }) {
  if (!seq) return null;
  const header = (...tools) =>
    h("header", h("h2", "Event ", part.name(`#${seq}`)), h("div.tools", tools, part.button("×", "Close", changed({ event: null }))));
  let answer;
  try {
    answer = await getJson("/v1/why", { event: seq });
  } catch (refusal) {
    if (!["not_found", "invalid", "forbidden", "storage"].includes(refusal.kind)) throw refusal;
    return [header(), part.note(refusal.message)];
  }
  const { event, causes, effects, complete, searched_to } = answer;
  const section = (kind, title, steps, whenEmpty) =>
    h(`article.${kind}`, h("h3", title), part.story(steps, job) || h("p.dim", whenEmpty));
  return [
    header(part.button("Go to this moment", "Move the slider to this event", at !== event.seq && changed({ at: event.seq }))),
    h("div.why",
      section("causes", "What caused it", causes, "It has no cause in the log."),
      h("article.itself", h("h3", h("code", event.kind), h("span.dim", format.localTime(event.time).replace("T", " "))), part.story([event], job)),
      section("effects", "What it caused", effects, complete ? "Nothing so far." : "Nothing was found."),
      !complete && h("article", h("p.dim", `There may be more after event ${format.number(searched_to)}.`))),
  ];
}
