// A conversation, with each tool call beside its decisions and its result.

import { plural } from "../core/format.js";
import { address } from "../core/route.js";
import { html } from "../core/view.js";
import { FLOW_WAIT, statusOf, stepOf, verdict } from "./calls.js";
import { Files, ofRun } from "./files.js";
import { Icon } from "./icons.js";
import { Content, Prose, spelt, Value } from "./values.js";
import { Badge, RunLink, When } from "./widgets.js";

/** `run` adds what only a run knows. `asked` is the id of a call that is shown in full elsewhere. */
export function Transcript({ messages, agent, user, run, draft, asked, routeOf = ofRun(run?.id) }) {
  const filesOf = (message) => message && html`<${Files} files=${message.files} routeOf=${routeOf} />`;
  const results = new Map(messages.map((message) => [message.call_id, message]));
  const calls = new Set(messages.flatMap((message) => message.calls.map((call) => call.id)));
  const asker = run?.parent_run_id ? "Parent run" : (run?.user_id ?? user ?? "User");
  // A fork's messages begin with earlier turns, whose steps had the same names: the last is its own.
  const callAt = new Map([...calls].map((id) => [stepOf(id), id]));
  const known = run && {
    steps: new Map(run.steps.map((step) => [callAt.get(step.id), step])),
    pending: new Map(run.pending_approvals.map((id) => [callAt.get(stepOf(id)), id])),
    decisions: Map.groupBy(run.decisions, (decision) => callAt.get(stepOf(decision.approval_id))),
  };
  const toolCall = (call) => html`
    <${ToolCall} key=${call.id} call=${call} result=${results.get(call.id)} files=${filesOf(results.get(call.id))} isAsked=${call.id === asked}
      step=${known?.steps.get(call.id)} pending=${known?.pending.get(call.id)}
      decisions=${known?.decisions.get(call.id) ?? []} />`;

  const turns = [];
  function say(kind, speaker, ...body) {
    if (kind === "model" && turns.at(-1)?.kind === kind && turns.at(-1).speaker === speaker) turns.at(-1).body.push(body);
    else turns.push({ kind, speaker, body });
  }
  for (const message of messages) {
    const text = message.content && html`<${Content} text=${message.content} />`;
    if (message.summary) say("runs", "Stepwell", html`<${Summary} of=${message.summary} />`);
    if (message.role === "assistant") say("model", message.agent || agent, text, message.calls.map(toolCall));
    else if (message.is_steering) say("user", "Steering", text, filesOf(message));
    else if (message.role === "user") say("user", message.is_error ? "Stepwell" : asker, text, filesOf(message));
    // A page of a session may begin between a call and its result.
    else if (!calls.has(message.call_id)) say("tool", message.name, text, filesOf(message));
  }
  if (draft != null) say("model", run?.current_agent ?? agent, html`<div class="draft"><${Prose} text=${draft} whole /></div>`);
  return html`
    <ol class="transcript">
      ${turns.map(({ kind, speaker, body }) => html`
        <li class="turn ${kind}">
          <span class="avatar"><${Icon} name=${kind} /></span>
          <div class="said"><h3>${spelt(speaker)}</h3>${body}</div>
        </li>`)}
    </ol>`;
}

function ToolCall({ call, result, files, step, pending, decisions, isAsked }) {
  const status = step ? statusOf(step) : result ? (result.is_error ? "error" : "ok") : "queued";
  const waits = html`<${Badge} status="waiting">${isAsked ? "This request" : step?.awaited ? "Needs an answer" : "Needs a decision"}<//>`;
  const hasInput = !(isAsked && pending) && JSON.stringify(call.arguments) !== "{}";
  return html`
    <div class="call ${pending ? "pending" : ""}">
      <header>
        <${Icon} name=${step?.child_run_id ? "delegate" : "tool"} />
        <code>${call.name === FLOW_WAIT ? "wait" : spelt(call.name)}</code>
        ${step?.child_run_id && html`<${RunLink} id=${step.child_run_id}>Open its run<//>`}
        ${pending && (isAsked ? waits : html`<a href=${address(`approvals/${pending}`)}>${waits}</a>`)}
        ${!pending && html`<${Badge} status=${status}>${status === "ok" ? "Done" : undefined}<//>`}
      </header>
      ${hasInput && html`<div class="part"><${Value} of=${call.arguments} /></div>`}
      ${decisions.map((decision) => html`
        <div class="part decision ${decision.is_refused ? "bad" : ""}">
          <p><strong>${verdict(decision)}</strong>${decision.input && ", with this input"} · <${When} at=${decision.at} /></p>
          ${decision.input && html`<${Value} of=${decision.input} />`}
        </div>`)}
      ${result && html`<${Part} title=${result.is_error ? "Error" : "Result"} text=${result.content} />`}
      ${result?.files.length > 0 && html`<div class="part">${files}</div>`}
      ${step?.late_result != null && html`<${Part} title="Result that came late" text=${step.late_result} />`}
      ${step?.traceback && html`
        <details class="part fold"><summary>Traceback</summary><${Prose} text=${step.traceback} code whole /></details>`}
    </div>`;
}

const Summary = ({ of: { text, kept } }) => html`
  <details class="fold">
    <summary>The model was sent a summary in place of all but the last ${plural(kept, "message")}</summary>
    <${Prose} text=${text} whole />
  </details>`;

const Part = ({ title, text }) => html`<div class="part result"><h4>${title}</h4><${Content} text=${text} /></div>`;
