// A conversation, with each tool call beside its decisions and its result.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { content, prose, spelt, value } from "./values.js";
import { badge, runLink, toneOf, when } from "./widgets.js";

const DECIDED = {
  approve: "Approved",
  reject: "Rejected",
  result: "Resolved with a result",
  retry: "Sent to run again",
  end: "Ended",
  expire: "Expired",
  withdraw: "Withdrawn",
};

// Ids derive from one another: call_RUN_2_1 is step t2_1, and is asked about as apr_RUN_2_1_N.
export const isAbout = (approvalId, call) => approvalId.startsWith(`${call.id.replace("call_", "apr_")}_`);
const stepOf = (call) => `t${call.id.split("_").slice(2).join("_")}`;

export const verdict = ({ action, actor }) =>
  ["expire", "withdraw"].includes(action) ? DECIDED[action] : `${DECIDED[action]} by ${actor}`;

/** `run` adds what only a run knows. `asked` is the id of a call that is shown in full elsewhere. */
export function transcript(messages, { agent, run, draft, asked }) {
  const results = new Map(messages.map((message) => [message.call_id, message]));
  const calls = new Set(messages.flatMap((message) => message.calls.map((call) => call.id)));
  const asker = run?.parent_run_id ? "Parent run" : run?.user_id ?? "User";
  const turns = [];
  function say(kind, speaker, ...body) {
    if (kind === "model" && turns.at(-1)?.kind === kind) turns.at(-1).body.push(body);
    else turns.push({ kind, speaker, body });
  }
  for (const message of messages) {
    const text = message.content && content(message.content);
    const shown = message.calls.map((call) => toolCall(call, results.get(call.id), run, call.id === asked));
    if (message.role === "assistant") say("model", agent, text, shown);
    else if (message.role === "user") say("user", message.is_error ? "Stepwell" : asker, text);
    // A page of a session may begin between a call and its result.
    else if (!calls.has(message.call_id)) say("tool", message.name, text);
  }
  if (draft != null) say("model", agent, h("div.draft", prose(draft, { whole: true })));
  return h("ol.transcript", turns.map(({ kind, speaker, body }) =>
    h(`li.turn.${kind}`, h("span.avatar", icon(kind)), h("div.said", h("h3", spelt(speaker)), body))));
}

function toolCall(call, result, run, isAsked) {
  const tries = run?.steps.filter((step) => step.id === stepOf(call)) ?? [];
  const step = tries.at(-1);
  const pending = run?.pending_approvals.find((id) => isAbout(id, call));
  const decisions = run?.decisions.filter((decision) => isAbout(decision.approval_id, call)) ?? [];
  const status = step?.status ?? (result ? (result.is_error ? "error" : "ok") : "queued");
  const waits = badge("waiting", isAsked ? "This request" : "Needs a decision");
  return h(pending ? "div.call.pending" : "div.call",
    h("header",
      icon(step?.child_run_id ? "delegate" : "tool"),
      h("code", spelt(call.name)),
      step?.child_run_id && runLink(step.child_run_id, "Open its run"),
      pending ? (isAsked ? waits : h("a.end", { href: `#/approvals/${pending}` }, waits))
        : badge(status, status === "ok" ? "Done" : undefined)),
    !(isAsked && pending) && JSON.stringify(call.arguments) !== "{}" && h("div.part", value(call.arguments)),
    decisions.map((decision) => h(`div.part.decision.${toneOf(decision.action)}`,
      h("p", h("strong", verdict(decision)), decision.input && ", with this input", " · ", when(decision.at)),
      decision.input && value(decision.input))),
    result && part(result.is_error ? "Error" : "Result", content(result.content)),
    step?.late_result && part("Result that came late", content(step.late_result)),
    step?.traceback && h("details.part.fold", h("summary", "Traceback"), prose(step.traceback, { code: true, whole: true })));
}

const part = (title, body) => h("div.part.result", h("h4", title), body);
