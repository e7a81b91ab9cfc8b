import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { Recent } from "../lib/recent.js";
import { changed, jobLink, route } from "../lib/route.js";

const SHOWN_EVENTS = 100;
const MAX_DETAIL_CHARS = 160;
/** These have columns of their own, or are too long for a line. */
const NOT_DETAILS = new Set(
  "seq time kind cause actor namespace job host index spec spec_hash secret_hash revision tasks attempt state phase".split(" "),
);
/** Offered as filters, along with any other kind that has been seen. */
const kinds = new Set(
  "job_submitted job_offered job_bid job_declined job_scheduled job_state_updated job_evicted job_rollout_changed job_phase_changed job_blocked job_stopped host_joined host_lost leader_elected".split(" "),
);

const recent = new Recent(SHOWN_EVENTS);

export function events(moment, { job, host }) {
  return eventsCard(moment, { job, host }, [part.search("job", "Job's name"), part.search("host", "Host's name")]);
}

/** The latest events up to the page's moment that pass `filter`, newest first. */
export async function eventsCard({ status }, filter, tools) {
  const { kind, before } = route();
  const last = Math.min(status.seq, before > 0 ? before - 1 : Infinity);
  const names = Object.entries(filter).map(([field, name]) => [field, name?.trim()]);
  const { events, from } = await recent.upTo({ ...Object.fromEntries(names), kind }, status.first_seq, last);
  events.forEach((event) => kinds.add(event.kind));
  const headings = ["Seq", "Time", "Kind", "About", "Host", "Details", "Actor", "Cause"];
  const whenEmpty = `No event matches from #${from} to #${last}.`;
  return part.card("Events", [tools, part.select("kind", "All kinds", [...kinds].sort())],
    part.table("events", headings, events.map(row).reverse(), whenEmpty),
    h("nav.pager",
      part.button("Newest", "Newest events", Boolean(before) && changed({ before: null })),
      part.button("Older", "Older events", from > status.first_seq && changed({ before: from }))));
}

function detail(name, value) {
  if (name === "deadline") return format.clock(value);
  const brief = name === "invitations" ? value.map(({ host }) => host) : value;
  return format.compact(brief).slice(0, MAX_DETAIL_CHARS);
}

function row(event) {
  const { seq, time, kind, namespace, job, group, index, host, actor, cause } = event;
  const isInstance = index != null;
  const subject = job && format.jobName(namespace, job) + (isInstance ? `/${group}/${index}` : "");
  const details = Object.entries(event)
    .filter(([name, value]) => value !== null && !NOT_DETAILS.has(name) && !(name === "group" && isInstance))
    .map(([name, value]) => h("span", h("span.dim", `${name} `), detail(name, value)));
  const state = event.state ?? event.phase;
  return [
    part.seqLink(seq),
    h("span.dim", { title: format.dateAndClock(time) }, format.preciseClock(time)),
    h("code", kind),
    job && part.name(subject, jobLink(namespace, job)),
    part.hostLink(host),
    h("span.message", { title: details.map((field) => field.textContent).join("\n") }, state && part.badge(state), details),
    h("span.dim", part.name(actor)),
    cause !== null && part.seqLink(cause),
  ];
}
