// One offer: who was invited, how each scored, what it answered, and what it won.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import * as part from "../lib/parts.js";
import { changed } from "../lib/route.js";

/** Winners come first. */
const MAX_SHOWN_INVITATIONS = 50;

const invitee = ({ host, group }) => JSON.stringify([host, group]);

/** As it stood after event `seq`. */
export function auction(offer, offers, seq) {
  if (!offer) return part.card("Offers", null, part.note("Nothing has been offered."));
  const byInvitee = (entries) => Map.groupBy(entries.filter((entry) => entry.seq <= seq), invitee);
  const [answers, awards] = [byInvitee(offer.answers), byInvitee(offer.awards)];
  const closed = offer.closed?.seq <= seq ? offer.closed : null;
  const invited = offer.invitations
    .map((one) => ({ ...one, answer: answers.get(invitee(one))?.[0], won: awards.get(invitee(one))?.length ?? 0 }))
    .sort((one, other) => other.won - one.won || other.score.total - one.score.total);
  const row = ({ host, group, count, spare, score, answer, won }) => [
    part.hostLink(host),
    h("span", { title: `of the group ${group}` }, format.number(count), spare && h("span.dim", " spare")),
    h("span", { title: format.compact(score) }, format.score(score.total)),
    answer ? answered(answer, offer) : unanswered(host, closed),
    won > 0 && h("b", format.number(won)),
  ];
  const place = offers.indexOf(offer);
  const turn = (text, title, to) => part.button(text, title, Boolean(to) && changed({ offer: to.seq }));
  const tools = [
    h("span.dim", closed ? `closed after ${format.duration(closed.time - offer.time)}` : "open"),
    turn("‹", "Earlier offer", offers[place - 1]),
    turn("›", "Later offer", offers[place + 1]),
  ];
  const more = invited.length - MAX_SHOWN_INVITATIONS;
  return part.card(["Offer ", part.seqLink(offer.seq)], tools,
    part.table("auction", ["Host", "Offered", "Score", "Answer", "Won"], invited.slice(0, MAX_SHOWN_INVITATIONS).map(row)),
    more > 0 && part.note(`And ${format.counted(more, "more invitation")}.`));
}

function answered({ obstacle, count, penalty, time }, offer) {
  const rest = obstacle ? format.obstacle(obstacle) : `in ${format.duration(time - offer.time)}`;
  return [
    obstacle ? part.badge("declined") : part.badge("bid", `bid for ${format.number(count)}`),
    h("span.dim", ` ${rest}`, penalty > 0 && `, less ${format.score(penalty)}`),
  ];
}

function unanswered(host, closed) {
  if (!closed) return part.badge("pending", "awaited");
  return closed.silent.includes(host) ? part.badge("silent") : h("span.dim", "not waited for");
}
