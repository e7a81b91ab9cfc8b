// A box for SQL. A query runs only when it is asked to: never for an event, and never for a link.

import { getFresh } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import * as part from "../lib/parts.js";
import { choose } from "../lib/route.js";

const SHOWN_ROWS = 200;
const MAX_CELL_CHARS = 2000;
/** The server has not read all its log yet. */
const BUILDING = "the tables are being built";

const EXAMPLES = {
  "Latest failures": `SELECT ended, namespace, job, instance, host, exit_code, reason, message
FROM attempts WHERE state = 'failed'
ORDER BY seq DESC LIMIT 50`,
  "Waits by queue": `SELECT queue, count(*) AS attempts, round(avg(wait_seconds), 2) AS mean_wait, max(wait_seconds) AS longest_wait
FROM attempts WHERE started > ago('7d')
GROUP BY queue`,
  "Peak memory": `SELECT namespace, job, max(memory_bytes) >> 20 AS asked_mib, max(peak_bytes) >> 20 AS peak_mib
FROM attempts WHERE peak_bytes IS NOT NULL
GROUP BY namespace, job ORDER BY asked_mib - peak_mib DESC LIMIT 50`,
  "Failures by host": `SELECT host, count(*) AS attempts, sum(state IN ('failed', 'lost')) AS failed
FROM attempts GROUP BY host ORDER BY failed DESC LIMIT 50`,
  "Who submitted what": `SELECT submitted, user, namespace, job, version
FROM versions ORDER BY seq DESC LIMIT 50`,
  "Tables and columns": `SELECT table_name, group_concat(column_name, ', ') AS columns
FROM columns GROUP BY table_name`,
};

/** The last query that was run, and then its `result` or `refusal`. */
let asked = null;

export function sql({ isLive }, { query }) {
  const examples = Object.keys(EXAMPLES).map((name) => h("button.button", { type: "button", "data-example": name }, name));
  const text = query ?? Object.values(EXAMPLES)[0];
  const form = h("form.query",
    h("div.chips", examples),
    h("textarea", { name: "query", rows: 6, required: true, spellcheck: "false", "aria-label": "Query" }, text),
    h("div.chips", h("button.button.primary", { title: "Ctrl+Enter" }, "Run"), h("span.dim.outcome", { role: "status" }, outcome())));
  const about = `One SELECT in SQLite's dialect, over all kept history${isLive ? "" : ", wherever the slider is"}`;
  return part.card("SQL", h("span.dim", about), form, answer());
}

function outcome() {
  if (!asked || asked.refusal) return "";
  if (!asked.result) return asked.progress ?? "Running";
  const { length } = asked.result.rows;
  return `${number(length)} ${length === 1 ? "row" : "rows"}${length > SHOWN_ROWS ? `, of which the first ${SHOWN_ROWS} are shown` : ""}`;
}

function answer() {
  if (asked?.refusal) return h("p.note.refusal", asked.refusal.message);
  if (!asked?.result) return null;
  const cell = (value) => (value === null ? h("span.dim", "null") : h("code", String(value).slice(0, MAX_CELL_CHARS)));
  const rows = asked.result.rows.slice(0, SHOWN_ROWS).map((row) => row.map(cell));
  return part.table("results", asked.result.columns.map(({ name }) => name), rows, "No row matches.");
}

async function run(query, redraw) {
  const own = (asked = {});
  choose({ query });
  while (asked === own && !own.result && !own.refusal) {
    redraw();
    try {
      own.result = await getFresh("/v1/sql", { query });
    } catch (refusal) {
      if (refusal.message.startsWith(BUILDING)) own.progress = refusal.message;
      else own.refusal = refusal;
    }
  }
  redraw();
}

export function listenToQueries(redraw) {
  document.addEventListener("submit", (event) => {
    if (!event.target.matches(".query")) return;
    event.preventDefault();
    run(event.target.elements.query.value, redraw);
  });
  document.addEventListener("click", ({ target }) => {
    if (!target.matches(".query [data-example]")) return;
    target.form.elements.query.value = EXAMPLES[target.dataset.example];
    target.form.requestSubmit();
  });
  document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
    if (key === "Enter" && (ctrlKey || metaKey) && target.matches(".query textarea")) target.form.requestSubmit();
  });
}
