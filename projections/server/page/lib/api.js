// Reads the HTTP API. The page gives no commands.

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
  const reply = await send("/ui/session", "POST", secret);
  localStorage.setItem(CREDENTIAL, await reply.text().catch(unreachable));
}

function unreachable() {
  throw new Refusal({ kind: "unavailable", message: "cannot reach the server" });
}

async function send(url, method, credential) {
  const headers = credential ? { Authorization: `Bearer ${credential}` } : {};
  const reply = await fetch(url, { method, headers, cache: "no-store" }).catch(unreachable);
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  const error = body?.error ?? { kind: "unavailable", message: `the server said ${reply.status}` };
  throw new Refusal(error, reply.headers.has("WWW-Authenticate"));
}

function get(path, query = {}) {
  const credential = sessionStorage.getItem(CREDENTIAL) ?? localStorage.getItem(CREDENTIAL);
  return send(`${path}?${queryOf(query)}`, "GET", credential);
}

export async function getJson(path, query) {
  return (await get(path, query)).json().catch(unreachable);
}

export async function getBytes(path, query) {
  const reply = await get(path, query);
  return { headers: reply.headers, bytes: new Uint8Array(await reply.arrayBuffer().catch(unreachable)) };
}

export function jobPath(name, suffix = "") {
  // A browser would resolve these as steps of the path, however they are encoded.
  const step = name === "." || name === ".." ? ` ${name}` : name;
  return `/v1/jobs/${encodeURIComponent(step)}${suffix}`;
}

/** The last `seq` of the log, for next to no cost. */
export async function lastSeq(known) {
  const { headers } = await getBytes("/v1/events", { from: known + 1, limit: 0 });
  return Number(headers.get("orch-seq"));
}

/** Yields events in batches, as they arrive. */
export async function* eventBatches(query) {
  const response = await get("/v1/events", { ...query, skip_gaps: true });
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
