// What a job is, and what it has been.

import { getJson, jobPath, nullIf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";
import { isActive, revertButton } from "./orders.js";
import { specLines, withUnit } from "./spec.js";

const MAX_SHOWN_DIFFERENCES = 100;
const FORGOTTEN = "The log no longer has this job's versions.";

/** Newest first. */
export async function historyOf({ at }, { namespace, name }) {
  return (await getJson(jobPath(name, "/history"), { namespace, at }).catch(nullIf("not_found")))?.versions ?? [];
}

export async function versions(moment, job) {
  const all = await historyOf(moment, job);
  const entry = ({ version, seq, time, actor, same_as, rollout, message, instances, diff }, place) => {
    const isCurrent = version === job.version;
    const whenSame = place < all.length - 1 ? "Nothing differs that this token may see." : version === 1 ? "The first version." : "The oldest version that is kept.";
    return h("article",
      h("h3",
        `Version ${version}`,
        isCurrent && part.chip("current", "accent"),
        rollout && part.badge(rollout, `rollout ${rollout}`),
        same_as && part.chip(`same as version ${same_as}`),
        instances > 0 && part.chip(format.counted(instances, "instance"), "good"),
        h("div.tools",
          h("a", { href: changed({ tab: "output", version, group: null, index: null }) }, "output"),
          h("a", { href: changed({ tab: "definition", version }) }, "definition"),
          !isCurrent && isActive(job) && revertButton(moment, job, version))),
      h("p.dim", "Submitted ", actor && ["by ", h("b.actor", actor), " "], `at ${format.dateAndClock(time)} `, part.seqLink(seq)),
      message && h("p.refusal", message),
      diff.length ? differences(diff) : h("p.dim", whenSame));
  };
  return part.card("Versions", h("span.dim", "Each with its differences from the one before"),
    h("div.why.versions", all.length ? all.map(entry) : part.note(FORGOTTEN)));
}

function differences(diff) {
  const difference = ({ path, old, new: next, restarts }) => {
    const side = (tag, value) => h(tag, value === null ? h("span.dim", "not set") : specLines(withUnit(path.at(-1), value)[1]));
    const [name] = withUnit(path.at(-1), next ?? old);
    return h("li",
      h("div", h("code", h("span.dim", path.slice(0, -1).map((step) => `${step} › `)), name), restarts && part.chip("replaces instances")),
      side("del", old),
      side("ins", next));
  };
  const more = diff.length - MAX_SHOWN_DIFFERENCES;
  return h("ul.diff", diff.slice(0, MAX_SHOWN_DIFFERENCES).map(difference), more > 0 && h("li.dim", `And ${format.number(more)} more.`));
}

export async function definition(moment, job, choices) {
  const all = await historyOf(moment, job);
  const shown = all.find(({ version }) => String(version) === choices.version) ?? all[0];
  if (!shown) return part.card("Definition", null, part.note(FORGOTTEN));
  const query = { namespace: job.namespace, version: shown.version, at: moment.at };
  const { file, hides_values } = await getJson(jobPath(job.name, "/definition"), query);
  const tools = [
    hides_values && part.chip("Some values are hidden from this token", "busy"),
    h("span.dim", file ? "As a job file, without defaults" : "As it is stored, since no job file would mean the same"),
    all.length > 1 && part.select("version", "Current version", all.map(({ version }) => String(version))),
  ];
  return part.card(`Definition of version ${shown.version}`, tools,
    h("pre.definition", { tabindex: 0 }, file ? withKeys(file) : specLines(shown.spec)));
}

/** Odd pieces are what looks like a key at the start of a line. */
function withKeys(yaml) {
  return yaml.split(/(?<=^[ -]{0,40})(\w[\w.-]*:)(?=\s)/m).map((piece, place) => (place % 2 ? h("span.key", piece) : piece));
}
