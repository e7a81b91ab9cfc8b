// The HTTP API. The credential goes in a header that only this page's own code can add, so no other
// site can make a request with it.

import { queryOf } from "./route.js";

const CREDENTIAL = "orch.credential";

export class Refusal extends Error {
  constructor({ kind, message }, wantsToken = false) {
    super(message);
    this.kind = kind;
    /** A token would be accepted here. `orch ui` takes only its own link. */
    this.wantsToken = wantsToken;
  }
}

/** A token lasts as long as its tab. */
export function useToken(token) {
  sessionStorage.setItem(CREDENTIAL, token);
}

export const hasToken = () => sessionStorage.getItem(CREDENTIAL) !== null;
export const forgetToken = () => sessionStorage.removeItem(CREDENTIAL);

/**
 * Trades the secret of an `orch ui` link for a key, which lasts as long as that process. It is not
 * a cookie, since a browser sends those to every port of the machine.
 */
export async function redeem(secret) {
  const reply = await send("/ui/session", { method: "POST" }, secret);
  localStorage.setItem(CREDENTIAL, await reply.text().catch(unreachable));
}

function unreachable() {
  throw new Refusal({ kind: "unavailable", message: "cannot reach the server" });
}

const heldCredential = () => sessionStorage.getItem(CREDENTIAL) ?? localStorage.getItem(CREDENTIAL);

async function send(url, request, credential = heldCredential()) {
  const headers = { ...request.headers, ...(credential && { Authorization: `Bearer ${credential}` }) };
  const reply = await fetch(url, { ...request, headers, cache: "no-store" }).catch(unreachable);
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  const error = body?.error ?? { kind: "unavailable", message: `the server said ${reply.status}` };
  throw new Refusal(error, reply.headers.has("WWW-Authenticate"));
}

let readOnly = false;
/** `orch ui` passes no change on, unless it was told to. */
export const isReadOnly = () => readOnly;

async function get(path, query = {}, signal = null) {
  const reply = await send(`${path}?${queryOf(query)}`, { signal });
  readOnly = reply.headers.has("orch-read-only");
  return reply;
}

export async function getFresh(path, query) {
  return (await get(path, query)).json().catch(unreachable);
}

const answers = new Map();
export const forgetAnswers = () => answers.clear();

/** Asks once, and gives the same answer until something has happened. */
export function getJson(path, query = {}) {
  const url = `${path}?${queryOf(query)}`;
  if (!answers.has(url)) answers.set(url, getFresh(path, query));
  return answers.get(url);
}

/** For `catch`: null in place of a refusal of one of these kinds. */
export const nullIf = (...kinds) => (refusal) => {
  if (!kinds.includes(refusal.kind)) throw refusal;
  return null;
};

/** A second try with the same `key` takes effect once. */
export async function post({ path, query = {}, body }, key) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const reply = await send(`${path}?${queryOf(query)}`, { method: "POST", headers, body: JSON.stringify(body) });
  return reply.json().catch(unreachable);
}

export async function getBytes(path, query) {
  const reply = await get(path, query);
  return { headers: reply.headers, bytes: new Uint8Array(await reply.arrayBuffer().catch(unreachable)) };
}

/** A browser would resolve dots as steps of the path, however they are encoded. */
const step = (name) => encodeURIComponent(name === "." || name === ".." ? ` ${name}` : name);
export const jobPath = (name, suffix = "") => `/v1/jobs/${step(name)}${suffix}`;
export const hostPath = (name, suffix = "") => `/v1/hosts/${step(name)}${suffix}`;

/** Yields events in batches, as they arrive. */
export async function* eventBatches(query, signal) {
  const response = await get("/v1/events", { ...query, skip_gaps: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (let piece; !(piece = await reader.read().catch(unreachable)).done; ) {
      const lines = (unfinished + piece.value).split("\n");
      unfinished = lines.pop();
      const batch = lines.map((line) => JSON.parse(line));
      if (batch.length && !batch.at(-1).kind) throw new Refusal(batch.at(-1).error);
      yield batch;
    }
  } finally {
    await reader.cancel().catch(unreachable);
  }
}
