// The HTTP API. The token goes in a header and never in a cookie, so no other site can use it.

const KEY = "stepwell-token";
const PATIENCE = 30_000;

export const token = {
  get: () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  set(secret, remember) {
    token.clear();
    (remember ? localStorage : sessionStorage).setItem(KEY, secret);
  },
  clear() {
    sessionStorage.removeItem(KEY);
    localStorage.removeItem(KEY);
  },
};

export class Failure extends Error {
  constructor(status, message) {
    super(message[0].toUpperCase() + message.slice(1));
    this.status = status;
  }
}

/** JSON.parse would round a long id, and an approver would see, and send back, another number. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (!JSON.rawJSON) throw new Error("This browser would round a long number here. Use a newer one.");
    return JSON.rawJSON(context.source);
  });
}

export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** A tag for templates: path`runs/${id}` escapes what it is given. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

async function request(method, route, { body, headers, signal, secret = token.get() }) {
  let response;
  try {
    response = await fetch(`v1/${route}`, {
      method,
      body: JSON.stringify(body),
      headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/json", ...headers },
      signal: signal ?? AbortSignal.timeout(PATIENCE),
    });
  } catch {
    throw new Failure(0, "Can't reach the server.");
  }
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new Failure(response.status, reply?.error?.message ?? `The server said ${response.status}.`);
}

export async function send(method, route, body, options) {
  return parseJson(await (await request(method, route, { body, ...options })).text());
}

export const get = (route, query, options) => send("GET", withQuery(route, query), undefined, options);

export async function getAll(route, query) {
  const items = [];
  let cursor;
  do {
    const page = await get(route, { ...query, cursor, limit: 1000 });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/** Yield a run's events, a batch at a time. An EventSource can't send the token. */
export async function* events(runId, after, signal) {
  const response = await request("GET", path`runs/${runId}/events?after=${after}`, { signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (unread + chunk.value).split("\n");
    unread = lines.pop();
    yield lines.filter((line) => line.startsWith("data:")).map((line) => parseJson(line.slice(5)));
  }
}
