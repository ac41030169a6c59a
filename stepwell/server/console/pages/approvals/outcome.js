// What came of a decision. It is green only once the call has succeeded.

import { html } from "../../core/view.js";
import { ownResult, verdict } from "../../parts/calls.js";
import { Icon } from "../../parts/icons.js";
import { Content, Prose } from "../../parts/values.js";
import { RunLink } from "../../parts/widgets.js";

const STAGES = {
  queued: ["busy", "Waiting for a worker, or for the calls before it."],
  running: ["busy", "The call is running."],
  done: ["good", "The call is done."],
  error: ["bad", "The call ended with an error."],
  in_doubt: ["doubt", "The call is in doubt: it may or may not have taken effect."],
  not_run: ["plain", "The call did not run."],
};

export function Outcome({ progress: { request, decision, stage, result, run_error: error }, next }) {
  // A rejection needs no worker, so there is nothing to wait for.
  const [tone, words] = STAGES[stage === "queued" && decision.action === "reject" ? "not_run" : stage];
  const isRefused = stage === "error" && decision.action === "result";
  return html`
    <footer class="decided ${tone}" role="status">
      <div class="story">
        <p><strong>${verdict(decision)}${decision.input && ", with changes"}.</strong> ${isRefused ? "The result was not used." : words}</p>
        ${decision.reason && html`<${Prose} text=${decision.reason} />`}
        ${["done", "error"].includes(stage) && html`<${Content} text=${ownResult(result)} />`}
        ${error && html`<${Prose} text=${`The run ended with ${error.code}: ${error.message}`} />`}
      </div>
      <div class="actions">
        <${RunLink} id=${request.root_run_id}>Follow the run<//>
        ${next && html`<a class="button" href=${next}>Next request<${Icon} name="forward" /></a>`}
      </div>
    </footer>`;
}
