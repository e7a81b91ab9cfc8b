// The only code that changes anything. An order is given by a click on its button and another in the
// question that follows. Neither is part of the address, so no link can stand in for them.

import { isReadOnly, post } from "./api.js";
import { h, patch } from "./dom.js";
import { seqLink } from "./parts.js";
import { route } from "./route.js";

const NOTICE_MS = 8000;

const [dialog, notice] = ["question", "done"].map((id) => document.getElementById(id));
/** By their buttons' IDs, as last drawn. */
const orders = new Map();
/** `{id, order, key}` while the question is open. */
let asked = null;
let noticeTimer = null;

/**
 * `right` names one of the caller's. An order is `{label, question, detail, fields, isHarsh, isNext,
 * request}`, where `request` takes the fields' values and gives what `post` takes.
 */
export function orderButton({ isLive, overview }, right, order) {
  if (!order || !overview.caller[right] || isReadOnly()) return null;
  const id = order.question;
  orders.set(id, order);
  const title = !isLive && "Go live to give orders";
  return h(`button.button${order.isNext ? ".primary" : ""}`, { "data-order": id, disabled: !isLive, title }, order.label);
}

export const field = (label, control) => h("label", h("span", label), control);

function ask(id) {
  const order = orders.get(id);
  if (!order || route().at) return;
  asked = { id, order, key: crypto.randomUUID() };
  dialog.replaceChildren(
    h("form",
      h("h2", order.question),
      h("p", order.detail),
      order.fields?.(),
      h("p.refusal", { role: "alert" }),
      h("div.tools",
        h("button.button", { type: "button", id: "cancel" }, "Cancel"),
        h("button.button.primary", { id: "confirm", "data-tone": order.isHarsh && "bad" }, order.label))));
  dialog.showModal();
  // Not on the button that says yes, since a key may still be held down.
  const first = dialog.querySelector("input, #cancel");
  first.focus();
  first.select?.();
}

/** The job or host may have moved on while the question was open. */
function stillHolds({ id, order }) {
  const isOffered = [...document.querySelectorAll("[data-order]:enabled")].some((button) => button.dataset.order === id);
  return isOffered && !route().at && orders.get(id)?.detail === order.detail;
}

async function give(form, refresh) {
  const [own, { confirm }, refusal] = [asked, form.elements, form.querySelector(".refusal")];
  if (!own || confirm.disabled) return;
  confirm.disabled = true;
  if (!stillHolds(own)) return patch(refusal, "This has changed since you were asked. Cancel, and look again.");
  try {
    const { seq } = await post(own.order.request(Object.fromEntries(new FormData(form))), own.key);
    if (asked === own) dialog.close();
    tell(seq === null ? "There was nothing to change." : ["The order is in the log as ", seqLink(seq), "."]);
  } catch (error) {
    // One that got no answer may have been taken.
    if (error.kind !== "unavailable") own.key = crypto.randomUUID();
    confirm.disabled = false;
    if (asked === own) patch(refusal, error.message);
    else tell(error.message);
  }
  refresh();
}

function tell(content) {
  patch(notice, h("p", content));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => patch(notice), NOTICE_MS);
}

export function listenToOrders(refresh) {
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-order]:enabled");
    if (button) ask(button.dataset.order);
    if (target.closest("#cancel")) dialog.close();
  });
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    give(event.target, refresh);
  });
  dialog.addEventListener("close", () => dialog.open || (asked = null));
  // A question is about the view and the moment in which it was asked.
  window.addEventListener("hashchange", () => {
    asked = null;
    orders.clear();
    dialog.close();
  });
}
