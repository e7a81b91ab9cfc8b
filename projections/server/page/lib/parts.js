// Pieces that several views are made of.

import { h } from "./dom.js";
import * as format from "./format.js";
import { changed, jobLink, linkTo, route } from "./route.js";

export const PAGE_ROWS = 50;
const NEARLY_FULL = 0.9;

const TONES = {
  good: "running ready open bid healthy leader",
  done: "succeeded completed",
  busy: "pending starting restarting suspending completing stopping draining cordoned unhealthy canary promotable rolling",
  bad: "failed lost declined silent crashed preempted reclaimed",
};
const TONE_OF = new Map(
  Object.entries(TONES).flatMap(([tone, states]) => states.split(" ").map((state) => [state, tone])),
);

/** The colour of a phase or state. */
export const toneOf = (state) => TONE_OF.get(state) ?? "idle";

export const badge = (state, text = state) => h("span.badge", { "data-tone": toneOf(state) }, text);
export const chip = (text, tone) => h("span.chip", { "data-tone": tone, title: text }, text);
export const name = (text, href) => h(href ? "a.name" : "span.name", { href, title: text }, text);
export const hostLink = (host) => host && name(host, linkTo("hosts", { host }));
export const note = (...content) => h("p.note", content);
export const percent = (share) => `${(share * 100).toFixed(3)}%`;

/** Opens an event beside the view. */
export const seqLink = (seq) =>
  h("a.seq", { href: changed({ event: seq }), title: "What caused this, and what it caused" }, `#${seq}`);

export const when = (time) => h("span.dim.when", { title: format.dateAndClock(time) }, format.clock(time));
export const message = (text) => h("span.message", { title: text }, text);
export const callout = (tone, ...content) => h("div.callout", { "data-tone": tone }, content);
export const fact = (term, ...value) => h("div", h("dt", term), h("dd", value));
export const namespaceChip = (namespace) => namespace !== "default" && chip(namespace);

/** `list` is the view that leads here. */
export function title(list, text) {
  return h("h1", h("a.dim", { href: linkTo(list.toLowerCase()) }, list), h("span.dim", "/"), name(text));
}

/** Events as sentences. Those about a job other than `own` link to it. */
export function story(steps, own) {
  const step = ({ seq, time, text, namespace, job }) =>
    h("li", when(time), h("span", text, job && job !== own && [" ", h("a.chip", { href: jobLink(namespace, job) }, job)]), seqLink(seq));
  return steps.length > 0 && h("ol.story", steps.map(step));
}

export function age(time, now) {
  return h("span.dim", { title: format.dateAndClock(time) }, format.duration(now - Date.parse(time)));
}

/** `parts` are pairs of a tone and an amount. */
export function bar(parts, whole) {
  const scale = Math.max(whole, format.sum(parts, ([, amount]) => amount), 1);
  const piece = ([tone, amount]) => h("i", { "data-tone": tone, style: `width: ${percent(amount / scale)}` });
  return h("span.bar", parts.map(piece));
}

export function useBar(used, capacity) {
  return bar([[used > capacity * NEARLY_FULL ? "busy" : "accent", used]], capacity);
}

export function meter(used, capacity, show) {
  return h("div.meter", h("span", show(used), h("span.dim", ` of ${show(capacity)}`)), useBar(used, capacity));
}

export function countsBar({ wanted, running, healthy, succeeded, failed }) {
  return bar([["done", succeeded], ["good", healthy], ["busy", running - healthy], ["bad", failed]], wanted);
}

export function tile(title, value, rest, picture) {
  return h("div.tile", h("h2", title), h("p", h("b", value), h("span.dim", ` ${rest}`)), picture);
}

export function card(title, tools, ...content) {
  return h("section.card", h("header", h("h2", title), h("div.tools", tools)), content);
}

/** Each row is a list of cells, or a `tr`. */
export function table(kind, headings, rows, whenEmpty) {
  if (!rows.length) return note(whenEmpty);
  const row = (cells) => (Array.isArray(cells) ? h("tr", cells.map((cell) => h("td", cell))) : cells);
  const head = h("thead", h("tr", headings.map((heading) => h("th", heading))));
  return h("div.scroller", h(`table.${kind}`, head, h("tbody", rows.map(row))));
}

/** Links that choose among `options`. `resets` are the choices that do not outlast that. */
export function tabs(choice, options, chosen, resets = {}) {
  const tab = (option) =>
    h("a", { href: changed({ ...resets, [choice]: option }), "aria-current": option === chosen && "true" }, option);
  return h("nav.tabs", options.map(tab));
}

export function search(choice, placeholder) {
  const value = route()[choice] ?? "";
  return h("input", { type: "search", "data-choice": choice, placeholder, "aria-label": placeholder, value });
}

/** `all` is the wording for no choice. */
export function select(choice, all, options) {
  const chosen = route()[choice] ?? "";
  const option = (value) => h("option", { value, selected: value === chosen }, value || all);
  return h("select", { "data-choice": choice, "aria-label": all }, [...new Set(["", ...options, chosen])].map(option));
}

/** Where the chosen page begins, or the last one if there are fewer. */
function pageOffset(total = Infinity) {
  const page = Math.min(parseInt(route().page) || 1, Math.ceil(total / PAGE_ROWS));
  return Math.max(page - 1, 0) * PAGE_ROWS;
}

/** Reads the chosen page with `read({offset, limit})`, whose answer has a `total`. */
export async function readPage(read, totalOf = (answer) => answer.total) {
  const answer = await read({ offset: pageOffset(), limit: PAGE_ROWS });
  const offset = pageOffset(totalOf(answer));
  return offset === pageOffset() ? answer : read({ offset, limit: PAGE_ROWS });
}

export function button(text, title, href) {
  return h("a.button", { href, title, "aria-label": title, "aria-disabled": !href && "true" }, text);
}

export function pager(total) {
  if (total <= PAGE_ROWS) return null;
  const offset = pageOffset(total);
  const [page, last] = [offset / PAGE_ROWS + 1, Math.ceil(total / PAGE_ROWS)];
  const turn = (text, title, to) => button(text, title, to >= 1 && to <= last && to !== page && changed({ page: to }));
  const [first, end, all] = [offset + 1, Math.min(offset + PAGE_ROWS, total), total].map(format.number);
  return h("nav.pager",
    h("span.dim", `${first}–${end} of ${all}`),
    turn("«", "First page", 1),
    turn("‹", "Previous page", page - 1),
    h("input", { type: "number", min: 1, max: last, value: page, "data-choice": "page", "aria-label": "Page" }),
    turn("›", "Next page", page + 1),
    turn("»", "Last page", last));
}

/** What follows the number of instances that run. More run than are wanted while some are replaced. */
export function ofWanted(running, wanted) {
  return running > wanted ? `running, ${format.number(wanted)} wanted` : `of ${format.number(wanted)} running`;
}

export const isUnderWay = (rollout) => ["canary", "promotable", "rolling"].includes(rollout?.state);

/** A job's count, with the canaries of a rollout that is under way. */
export function wantedOf({ counts, rollout }) {
  return counts.wanted + (isUnderWay(rollout) ? rollout.canaries : 0);
}
