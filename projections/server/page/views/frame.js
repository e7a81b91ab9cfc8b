// What surrounds the views: the bar at the top, the theme, and signing in.

import { forgetToken, hasToken, isReadOnly, useToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { chip } from "../lib/parts.js";
import { linkTo, route } from "../lib/route.js";

const THEME = "orch.theme";

const brand = () => [h("img", { src: "/ui/icon.svg", alt: "" }), "orch"];

export function topBar({ status, overview: { caller } }) {
  const { view } = route();
  const current = ["services", "hosts", "queues", "events", "sql"].includes(view) ? view : "jobs";
  const link = (name, count) =>
    h("a", { href: linkTo(name), "aria-current": name === current && "page" }, name === "sql" ? "SQL" : name, count > 0 && h("small", number(count)));
  return [
    h("a.brand", { href: linkTo("jobs") }, brand()),
    h("nav", link("jobs", status.total_jobs), link("services"), link("hosts", status.total_hosts), link("queues"), link("events"), link("sql")),
    h("span.dim.caller", { title: "Whose rights the page has" }, chip(caller.actor)),
    rights(caller),
    h("button.button", { id: "theme", title: "Light or dark", "aria-label": "Light or dark" }, h("i.half")),
    hasToken() && h("button.button", { id: "sign-out" }, "Sign out"),
  ];
}

function rights({ orders_jobs }) {
  if (orders_jobs && !isReadOnly()) return null;
  const title = orders_jobs ? "To act from the page, start it with: orch ui --allow-changes" : "This token may give no orders";
  return h("span.dim.rights", { title }, "read-only");
}

/** What is wrong with the servers themselves. */
export function problems({ problem, damage = [], paused = [] }) {
  const halted = paused.map(({ name, problem }) => `the controller ${name} is paused: ${problem}`);
  return [problem, damage[0], ...halted].filter(Boolean).map((text) => h("p", text));
}

export function signIn(refusal) {
  const title = h("h1.brand", brand());
  const reason = h("p.refusal", refusal.message);
  if (!refusal.wantsToken && !hasToken()) {
    return h("div.card.sign-in", title, reason, h("p.dim", "Open the latest link that ", h("code", "orch ui"), " has printed."));
  }
  return h("form.card.sign-in", title,
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", type: "password", required: true, autocomplete: "off", autofocus: true, pattern: "\\s*[!-~]+\\s*", placeholder: "orch_…" }),
    h("button.button.primary", "Sign in"),
    hasToken() && reason,
    h("p.dim", h("code", "orch token create --role read"), " makes one. It is kept until this tab closes."));
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.theme ?? system) === "dark" ? "light" : "dark";
  if (theme === system) {
    delete root.theme;
    localStorage.removeItem(THEME);
  } else {
    root.theme = theme;
    localStorage.setItem(THEME, theme);
  }
}

export function listenToFrame() {
  const theme = localStorage.getItem(THEME);
  if (theme) document.documentElement.dataset.theme = theme;
  // A reload leaves nothing that another token has read.
  document.addEventListener("click", ({ target }) => {
    if (target.closest("#theme")) switchTheme();
    if (target.closest("#sign-out")) {
      forgetToken();
      location.reload();
    }
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.matches(".sign-in")) return;
    event.preventDefault();
    useToken(event.target.elements.token.value.trim());
    location.reload();
  });
}
