// The HTTP API. The token goes in a header and never in a cookie, so no other site can use it.

import { parseJson } from "./json.js";
import { expected, Problem } from "./problem.js";

const PATIENCE_MS = 30_000;

export function withQuery(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${route}?${new URLSearchParams(given)}` : route;
}

/** A tag for templates: path`runs/${id}` escapes what it is given. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

const unreachable = () => new Problem("Can't reach the server.", { status: 0 });

/** The API as one token. It never changes its token, so a page acts only as whom it shows. */
export class Api {
  #secret;
  #before;
  #onUnknown;

  /** `before` may throw, to stop a request. `onUnknown` hears that the token is not accepted. */
  constructor(secret, { before, onUnknown } = {}) {
    [this.#secret, this.#before, this.#onUnknown] = [secret, before, onUnknown];
  }

  get(route, signal) {
    const patience = AbortSignal.timeout(PATIENCE_MS);
    return this.#json(route, { signal: signal ? AbortSignal.any([signal, patience]) : patience });
  }

  async bytes(route, signal) {
    return (await this.#request(route, { signal })).arrayBuffer().catch(() => Promise.reject(unreachable()));
  }

  /** Whether there is something at `route`. */
  has(route) {
    return this.get(route).then(() => true, (error) => (expected(error).status === 404 ? false : Promise.reject(error)));
  }

  /** Make a change. Nothing can call it back once it is sent, so it takes no signal. */
  async send(method, route, body, headers) {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    try {
      return await this.#json(route, { method, body: JSON.stringify(body), headers, signal });
    } catch (error) {
      if (!(error instanceof Problem) || error.isLasting || error.status === 429) throw error;
      throw new Problem(`${error.message} This may have gone through all the same.`, error);
    }
  }

  /** Yield a run's events, a batch at a time. An EventSource can't send the token. */
  async *events(runId, after, signal) {
    const response = await this.#request(path`runs/${runId}/events?after=${after}`, { signal });
    if (response.status === 204) return;
    const reader = response.body.getReader();
    const decoder = new TextDecoder();
    let unread = "";
    while (true) {
      const chunk = await reader.read().catch(() => Promise.reject(unreachable()));
      if (chunk.done) return;
      const lines = (unread + decoder.decode(chunk.value, { stream: true })).split("\n");
      unread = lines.pop();
      yield lines.filter((line) => line.startsWith("data:")).map((line) => parseJson(line.slice(5)));
    }
  }

  async #json(route, options) {
    const response = await this.#request(route, options);
    // A proxy's own page, such as one that asks for a login, is no answer from the server.
    if (!response.headers.get("Content-Type")?.includes("json")) throw unreachable();
    return parseJson(await response.text().catch(() => Promise.reject(unreachable())));
  }

  async #request(route, options) {
    this.#before?.();
    const headers = { Authorization: `Bearer ${this.#secret}`, "Content-Type": "application/json", ...options.headers };
    // The address is relative, so that a proxy may serve the console under a prefix.
    const response = await fetch(`v1/${route}`, { ...options, headers }).catch(() => Promise.reject(unreachable()));
    if (response.ok) return response;
    const reply = await response.json().catch(() => null);
    if (response.status === 401) this.#onUnknown?.();
    throw new Problem(reply?.error?.message ?? `The server said ${response.status}.`, response);
  }
}
