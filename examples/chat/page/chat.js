// One thread, kept in step with Stepwell through the AI SDK's UI message stream.

class Refusal extends Error {}

let signedIn = null;

async function signIn() {
  const reply = await fetch("/token", { method: "POST" });
  if (!reply.ok) throw new Error("The shop gave no token.");
  return reply.json();
}

export async function ask(path, options = {}, mayRenew = true) {
  signedIn ??= await signIn();
  const headers = { Authorization: `Bearer ${signedIn.token}`, "Content-Type": "application/json" };
  const reply = await fetch(signedIn.api + path, { ...options, headers });
  if (reply.status === 401 && mayRenew) {
    signedIn = null;
    return ask(path, options, false);
  }
  if (reply.status >= 502) throw new Error("The server is away.");
  if (!reply.ok) throw new Refusal((await reply.json()).error.message);
  return reply;
}

async function* chunksIn(reply, signal) {
  const reader = reply.body.pipeThrough(new TextDecoderStream(), { signal }).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read();
    if (done) throw new Error("The stream was cut.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  }
}

export class Chat {
  messages = [];
  status = "loading"; // Or "sending", "replying", "offline" or "ready".
  error = "";
  #reading = new AbortController();
  #sending = Promise.resolve();

  constructor(agent, id, onChange) {
    Object.assign(this, { id, onChange, path: `/v1/chat/vercel/${agent}` });
  }

  // Show the thread as the server has it, and follow its live reply.
  load() {
    const signal = this.#takeOver();
    return this.#persist(signal, async () => {
      const thread = `${this.path}/${this.id}`;
      const { messages, run_id } = await (await ask(`${thread}/messages`, { signal })).json();
      const live = run_id && (await ask(`${thread}/stream?run_id=${run_id}`, { signal }));
      this.#set({ messages, status: live ? "replying" : "ready" });
      if (live) await this.#follow(live, signal);
    });
  }

  // Messages go in order. One that is sent twice counts once, since it keeps its id.
  send(parts) {
    const message = { id: crypto.randomUUID(), role: "user", parts };
    const asked = this.messages.findLast((one) => one.role === "assistant");
    const body = JSON.stringify({ id: this.id, messages: asked ? [asked, message] : [message] });
    const isSteering = this.status !== "ready";
    const signal = this.#takeOver();
    this.#set({ messages: [...this.messages, message], status: "sending", error: "" });
    this.#sending = this.#sending.then(async () => {
      const reply = await this.#persist(null, () => ask(this.path, { method: "POST", body }));
      if (!reply) this.#set({ messages: this.messages.filter((one) => one !== message) });
      if (signal.aborted) return reply?.body.cancel();
      // The reply before a steering message is yet to be whole, so it is read again at the end.
      const reload = () => signal.aborted || this.load();
      if (!reply) return void reload();
      this.#follow(reply, signal).then(() => isSteering && reload(), reload);
    });
  }

  // To hang up would leave the run going.
  async stop() {
    await this.#sending;
    await this.#persist(null, () => ask(`${this.path}/${this.id}/stream`, { method: "DELETE" }));
    await this.load();
  }

  #takeOver() {
    this.#reading.abort();
    this.#reading = new AbortController();
    return this.#reading.signal;
  }

  async #persist(signal, attempt) {
    while (!signal?.aborted) {
      try {
        return await attempt();
      } catch (error) {
        if (signal?.aborted) return;
        if (error instanceof Refusal) return this.#set({ status: "ready", error: error.message });
        this.#set({ status: "offline" });
        await new Promise((resolve) => setTimeout(resolve, 1000));
      }
    }
  }

  async #follow(reply, signal) {
    const message = { id: crypto.randomUUID(), role: "assistant", parts: [] };
    this.#set({ messages: [...this.messages, message], status: "replying" });
    for await (const chunk of chunksIn(reply, signal)) {
      // Another tab has spoken, or the server has lost Redis.
      if (["steered", "disconnected"].includes(chunk.messageMetadata?.status)) {
        throw new Error("The thread has moved on.");
      }
      add(message.parts, chunk);
      this.#set(chunk.type === "error" ? { error: chunk.errorText } : {});
    }
    this.#set({ status: "ready" });
  }

  #set(changes) {
    Object.assign(this, changes);
    this.onChange();
  }
}

function add(parts, { type, ...chunk }) {
  const update = (key, fields) => {
    const part = parts.find((one) => one[key] === chunk[key]);
    part ? Object.assign(part, fields) : parts.push(fields);
  };
  if (type === "start-step") parts.push({ type: "step-start" });
  else if (type === "reset-step") parts.splice(parts.findLastIndex((one) => one.type === "step-start") + 1);
  else if (type === "text-start") parts.push({ type: "text", text: "" });
  else if (type === "text-delta") parts.findLast((one) => one.type === "text").text += chunk.delta;
  else if (type === "file") parts.push({ type, ...chunk });
  else if (type.startsWith("data-")) update("id", { type, ...chunk });
  else if (type === "tool-input-available") {
    update("toolCallId", { ...chunk, type: `tool-${chunk.toolName}`, state: "input-available" });
  } else if (type.startsWith("tool-output-")) update("toolCallId", { ...chunk, state: type.slice(5) });
}
