// A call that may or may not have taken effect: give its result, run it again, or end the run.

import { useDraft } from "../../core/identity.js";
import { looksLikeJson, readJson } from "../../core/json.js";
import { about } from "../../core/problem.js";
import { html } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { binder, Checkbox, TextField } from "../../forms/fields.js";
import { ownResult, verdict } from "../../parts/calls.js";
import { Content, Prose } from "../../parts/values.js";
import { Badge, Notice, When } from "../../parts/widgets.js";
import { hasVoted, needsSeveral, Votes, whyNoSay } from "./votes.js";

const wasApproved = ({ earlier_decisions: earlier }) => earlier.some(({ action }) => action === "approve");

function Warnings({ request }) {
  const { error, late_result: late, earlier_decisions: earlier } = request;
  const isRefused = earlier.at(-1)?.action === "result";
  const started = earlier.findLast(({ action }) => action === "approve" || action === "retry");
  const title = wasApproved(request)
    ? "This call was approved and started, and may or may not have taken effect"
    : "This call may or may not have taken effect";
  return html`
    ${isRefused && html`
      <${Notice} tone="bad" title=${`The result that ${earlier.at(-1).actor} gave was refused`}><${Prose} text=${error} /><//>`}
    <${Notice} tone="doubt" title=${title}>
      ${error && !isRefused && html`<${Prose} text=${error} />`}
      ${late === null
        ? html`<p>Check the system that it touches before you decide.</p>`
        : html`<p>It returned in the end:</p><${Content} text=${late} />`}
      ${started && html`<p class="lead">${verdict(started)}${started.input && ", with changes"} · <${When} at=${started.at} /></p>`}
    <//>`;
}

function Supply({ request, decide, dialog }) {
  const late = ownResult(request.late_result ?? "");
  // By the late result too, so that one that comes takes the place of a guess.
  const [typed, setTyped] = useDraft(`result ${request.call_id} ${late}`, { text: late, isJson: looksLikeJson(late) });
  const bind = binder(typed, setTyped);
  function act() {
    const { text, isJson } = typed;
    const result = !text.trim() ? undefined : isJson ? about("text", () => readJson(text)) : text;
    return decide("resolve", { action: "result", result });
  }
  return html`
    <${Dialog} ...${dialog} title=${`Give the result of ${request.tool}`} verb="Use this result" act=${act}
      lead="The call took effect. The run goes on as if the tool had returned this.">
      <${TextField} ...${bind("text")} label="Result" rows="5" code
        hint="If you leave it empty, the model is told only that the call took effect." />
      <${Checkbox} ...${bind("isJson")}>Read it as JSON<//>
    <//>`;
}

const Retry = ({ request, decide, dialog }) => html`
  <${Dialog} ...${dialog} title=${`Run ${request.tool} again?`} tone="danger"
    verb=${needsSeveral(request) ? "Vote to run it again" : "Run it again"}
    lead="If the first call did take effect, it will happen twice." act=${() => decide("resolve", { action: "retry" })}>
    ${request.late_result !== null && html`
      <${Notice} tone="bad" title="The call has already returned"><${Content} text=${request.late_result} /><//>`}
  <//>`;

const End = ({ decide, dialog }) => html`
  <${Dialog} ...${dialog} title="End the run?" verb="End the run" tone="danger"
    lead="It ends with its outcome unknown, and so do the runs above it." act=${() => decide("resolve", { action: "end" })} />`;

export const doubt = {
  label: "In doubt",
  badge: html`<${Badge} status="in_doubt" />`,
  flag: (request) => html`<${Badge} status="in_doubt">${wasApproved(request) ? "Approved, in doubt" : "In doubt"}<//>`,
  asks: "can't tell what came of",
  asked: "could not tell what came of",
  Warnings,
  Rule: ({ request }) => html`<${Votes} request=${request} deed="To run again, it" />`,
  choices: (request, me) => [
    { label: "It happened", look: "primary", icon: "check", Form: Supply },
    { label: "Run again", Form: Retry, barred: hasVoted(request, me) || whyNoSay(request, me) },
    { label: "End run", look: "wary", Form: End },
  ],
};
