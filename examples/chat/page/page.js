// Draws the chat. Whatever a person or a model wrote goes in as text, never as HTML.
import { ask, Chat } from "./chat.js";

const $ = (id) => document.getElementById(id);
const STATUSES = { loading: "Loading…", sending: "Sending…", offline: "Reconnecting…" };
const TOOLS = { track_order: "Looking up your order", refund: "Refund" };
const STATES = { "output-available": "done", "output-error": "not done" };

localStorage.thread ??= crypto.randomUUID();
const chat = new Chat("support", localStorage.thread, draw);
const images = new WeakMap();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// An <img> can't send a token, so a stored file is fetched here.
function image(part, role) {
  if (!images.has(part)) {
    const made = Object.assign(element("img", role), { alt: part.filename ?? "", onload: scroll });
    images.set(part, made);
    if (part.url.startsWith("data:")) made.src = part.url;
    else ask(part.url).then(async (reply) => (made.src = URL.createObjectURL(await reply.blob())));
  }
  return images.get(part);
}

function drawPart(part, { role }, isLast) {
  if (part.type === "text") return [element("p", role, part.text)];
  if (part.type === "file") {
    const isImage = part.mediaType.startsWith("image/");
    return [isImage ? image(part, role) : element("p", role, part.filename ?? "A file")];
  }
  if (part.type === "tool-ask_user") {
    const answer = part.output ? [element("p", "user", part.output)] : [];
    return [element("p", role, part.input.question), ...answer];
  }
  if (part.type === "data-question" && isLast) {
    const button = (text) =>
      Object.assign(element("button", "", text), { onclick: () => chat.send([{ type: "text", text }]) });
    return [element("div", "options", ...(part.data.options ?? []).map(button))];
  }
  if (part.type === "data-approval" && part.data.status === "awaited") {
    return [element("p", "note", "A colleague must approve this. You can close the page meanwhile.")];
  }
  if (!part.type.startsWith("tool-")) return [];
  const name = part.type.slice(5);
  return [element("p", "note", `${TOOLS[name] ?? name}: ${part.output ?? STATES[part.state] ?? "…"}`)];
}

function scroll() {
  $("messages").scrollTop = $("messages").scrollHeight;
}

function draw() {
  const last = chat.messages.at(-1);
  const drawn = chat.messages.flatMap((message) =>
    message.parts.flatMap((part) => drawPart(part, message, message === last)),
  );
  // What is unchanged stays, so that a selection or a click in it is not lost.
  drawn.forEach((one, place) => {
    const shown = $("messages").children[place];
    const isSame = one.tagName === "IMG" ? shown === one : shown?.isEqualNode(one);
    if (!shown) $("messages").append(one);
    else if (!isSame) shown.replaceWith(one);
  });
  while ($("messages").children.length > drawn.length) $("messages").lastChild.remove();
  $("status").textContent = chat.error || (STATUSES[chat.status] ?? "");
  $("status").className = chat.error ? "error" : "";
  $("send").disabled = chat.status === "loading";
  $("stop").disabled = chat.status !== "replying";
  scroll();
}

const inline = (file) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    const part = { type: "file", filename: file.name, mediaType: file.type };
    reader.onload = () => resolve({ ...part, url: reader.result });
    reader.readAsDataURL(file);
  });

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const [text, files] = [$("text").value.trim(), [...$("files").files]];
  if (!text && !files.length) return;
  event.target.reset();
  chat.send([...(await Promise.all(files.map(inline))), ...(text ? [{ type: "text", text }] : [])]);
};
$("stop").onclick = () => chat.stop();
$("new").onclick = () => {
  localStorage.removeItem("thread");
  location.reload();
};
chat.load();
