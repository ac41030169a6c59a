// What came of a decision or a vote. It is green only once the call has succeeded.

import { plural } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Awaiting } from "../../parts/awaited.js";
import { ownResult, stepOf, verdict } from "../../parts/calls.js";
import { Icon } from "../../parts/icons.js";
import { Content, Prose } from "../../parts/values.js";
import { RunLink } from "../../parts/widgets.js";
import { kindOf } from "./kinds.js";

const STAGES = {
  queued: ["busy", "Waiting for a worker, or for the calls before it."],
  running: ["busy", "The call is running."],
  waiting: ["busy", "The call has run, and its result is yet to come."],
  done: ["good", "The call is done."],
  error: ["bad", "The call ended with an error."],
  in_doubt: ["doubt", "The call is in doubt: it may or may not have taken effect."],
  not_run: ["plain", "The call did not run."],
};

const Footer = ({ tone, request, next, children }) => html`
  <footer class="decided ${tone}" role="status">
    <div class="story">${children}</div>
    <div class="actions">
      <${RunLink} id=${request.root_run_id}>Follow the run<//>
      ${next && html`<a class="button" href=${next}>Next request<${Icon} name="forward" /></a>`}
    </div>
  </footer>`;

/** `run` is undefined until it has been read. */
export function Outcome({ progress: { request, decision, stage, result, run_error: error }, run, next }) {
  // A rejection needs no worker, so there is nothing to wait for.
  const shown = stage === "queued" && ["reject", "expire", "withdraw"].includes(decision.action) ? "not_run" : stage;
  const awaited = ["queued", "waiting"].includes(shown)
    && run?.waiting_for.find(({ step, id }) => step === stepOf(request.call_id) && !id);
  const [tone, words] = kindOf(request).stages?.[shown] ?? STAGES[shown];
  const isRefused = stage === "error" && decision.action === "result";
  const said = isRefused ? "The result was not used." : awaited && shown === "queued" ? "The call has yet to run." : words;
  return html`
    <${Footer} tone=${tone} request=${request} next=${next}>
      <p><strong>${verdict(decision)}${decision.input && ", with changes"}.</strong> ${said}</p>
      ${awaited && html`<p><${Awaiting} one=${awaited} />.</p>`}
      ${decision.reason && html`<${Prose} text=${decision.reason} />`}
      ${["done", "error"].includes(stage) && html`<${Content} text=${ownResult(result)} />`}
      ${error && html`<${Prose} text=${`The run ended with ${error.code}: ${error.message}`} />`}
    <//>`;
}

/** A vote that was not the last. */
export function Voted({ request, next }) {
  const missing = request.approvers.count - request.votes.length;
  const state = request.kind === "doubt" ? "The call has not run again" : "The call has not run";
  return html`
    <${Footer} tone="warn" request=${request} next=${next}>
      <p><strong>Your vote is counted.</strong> ${state}: it needs ${plural(missing, "more vote")}.</p>
    <//>`;
}
