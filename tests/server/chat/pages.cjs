// Chat pages with no browser: the real clients, worked by lines of JSON. See pages.py.
const { createInterface } = require("node:readline");
const { HttpAgent } = require("@ag-ui/client");
const ai = require("ai");

// A client warns of what it tolerates, such as a field that its protocol doesn't have.
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

class Chat extends ai.AbstractChat {}

class VercelPage {
  constructor({ url, thread, headers }) {
    Object.assign(this, { address: `${url}/${encodeURIComponent(thread)}`, headers, posts: 0 });
    const state = {
      status: "ready",
      messages: [],
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
      snapshot: structuredClone.bind(null),
    };
    const transport = new ai.DefaultChatTransport({
      api: url,
      headers,
      fetch: (address, options) => {
        this.posts += options.method === "POST";
        return fetch(address, options);
      },
      prepareReconnectToStreamRequest: ({ body }) => ({
        api: `${this.address}/stream${body.runId ? `?run_id=${body.runId}` : ""}`,
      }),
    });
    const sendAutomaticallyWhen = (chat) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat);
    this.chat = new Chat({ id: thread, state, transport, sendAutomaticallyWhen });
    this.plain = new ai.DefaultChatTransport({ api: url, headers });
  }

  say(text, files = []) {
    const parts = files.map(({ name, type, data }) => ({
      type: "file",
      filename: name,
      mediaType: type,
      url: `data:${type};base64,${data}`,
    }));
    return this.chat.sendMessage({ text, files: parts });
  }

  async load() {
    const reply = await fetch(`${this.address}/messages`, { headers: this.headers });
    const { messages, run_id } = await reply.json();
    if (messages.length) await ai.validateUIMessages({ messages });
    this.chat.messages = messages;
    if (run_id) await this.chat.resumeStream({ body: { runId: run_id } });
  }

  // As `useChat({ resume: true })` does, at the SDK's own address.
  async hasStream() {
    const stream = await this.plain.reconnectToStream({ chatId: this.chat.id });
    await stream?.cancel();
    return stream !== null;
  }

  answer(output) {
    const { toolCallId } = this.chat.lastMessage.parts.findLast((one) => one.data?.question).data;
    return this.chat.addToolOutput({ toolCallId, output });
  }

  decide(approved) {
    const part = this.chat.lastMessage.parts.find((one) => one.state === "approval-requested");
    return this.chat.addToolApprovalResponse({ id: part.approval.id, approved });
  }

  hangUp = () => this.chat.stop();
  regenerate = () => this.chat.regenerate();
  resume = () => this.chat.resumeStream();

  look() {
    const { messages, status, error } = this.chat;
    const isBusy = status === "submitted" || status === "streaming";
    return { messages, isBusy, error: error?.message, posts: this.posts };
  }
}

class AgUiPage {
  constructor({ url, thread, headers }) {
    this.agent = new HttpAgent({ url, threadId: thread, headers });
    Object.assign(this, { approvals: {}, running: 0 });
    this.agent.subscribe({
      onCustomEvent: ({ event }) => void (this.approvals[event.value.id] = event.value),
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onRunFinishedEvent: ({ event }) => void (this.finish = event),
    });
  }

  async run(parameters) {
    this.error = undefined;
    this.running += 1;
    await this.agent.runAgent(parameters).catch((error) => (this.error = error.message));
    this.running -= 1;
  }

  async say(text, files = []) {
    // The client runs one request at a time.
    await this.agent.detachActiveRun();
    const parts = files.map(({ name, type, data }) => ({
      type: "image",
      source: { type: "data", value: data, mimeType: type },
      metadata: { filename: name },
    }));
    const content = files.length ? [{ type: "text", text }, ...parts] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return this.respond({ status: "cancelled" });
  }

  respond(response) {
    const resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...response }));
    return this.run(resume.length ? { resume } : {});
  }

  load = () => this.run();
  answer = (payload) => this.respond({ status: "resolved", payload });
  decide = (approved) => this.answer({ approved });
  hangUp = () => this.agent.abortRun();

  look() {
    const { messages, pendingInterrupts: interrupts } = this.agent;
    const { approvals, error, finish } = this;
    return { messages, interrupts, approvals, error, finish, isBusy: this.running > 0 };
  }
}

const pages = [];
const crashes = [];
const KINDS = { vercel: VercelPage, "ag-ui": AgUiPage };

async function obey({ page, method, values, wait }) {
  if (method === "open") return pages.push(new KINDS[values[0]](values[1])) - 1;
  if (method === "troubles") return [...warnings.splice(0), ...crashes.splice(0)];
  const done = Promise.resolve(pages[page][method](...values));
  if (wait) return done;
  done.catch((error) => crashes.push(error.stack));
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const reply = await obey(JSON.parse(line)).then(
    (value) => ({ value }),
    (error) => ({ crash: error.stack }),
  );
  process.stdout.write(`${JSON.stringify(reply)}\n`);
});
