// A call that has not run: approve it, edit it or reject it.

import { useDraft } from "../../core/identity.js";
import { asJson, isRecord } from "../../core/json.js";
import { Problem } from "../../core/problem.js";
import { html } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { draftOf, readDraft } from "../../forms/drafts.js";
import { TextField } from "../../forms/fields.js";
import { SchemaForm } from "../../forms/schema-form.js";
import { Prose, Value } from "../../parts/values.js";
import { Badge, Notice } from "../../parts/widgets.js";
import { hasVoted, needsSeveral, tally, Votes, whyNoSay, whyOutside } from "./votes.js";

/** The decision whose edit the tool refused, if that is why the call is listed. */
const refusedEdit = ({ error, earlier_decisions: earlier }) => (error ? earlier.findLast(({ input }) => input) : null);

/** The decision whose edit is now the request's input, and waits for more votes. */
const standingEdit = (request) =>
  !request.error && request.earlier_decisions.findLast(({ input }) => input && asJson(input) === asJson(request.input));

function Warnings({ request }) {
  const [refused, standing] = [refusedEdit(request), standingEdit(request)];
  if (standing) {
    return html`
      <${Notice} tone="warn" title=${`${standing.actor} edited this call, and it has not run`}>
        <p>The input below is the edit. Votes from before it don't count.</p>
      <//>`;
  }
  if (!refused) return request.error && html`<${Notice} tone="bad" title="This call is listed again"><${Prose} text=${request.error} /><//>`;
  return html`
    <${Notice} tone="bad" title=${`The edit by ${refused.actor} was refused, and the call has not run`}>
      <${Prose} text=${request.error} />
      <${Value} of=${refused.input} />
      <p class="lead">The request below is as the model made it.</p>
    <//>`;
}

function Edit({ request, schema, decide, dialog }) {
  const [draft, setDraft] = useDraft(`edit ${request.fingerprint}`, draftOf(schema, refusedEdit(request)?.input ?? request.input));
  function act() {
    const input = readDraft(draft, "input");
    // Above all null, which the API takes for no edit, and so would run the call as the model wrote it.
    if (!isRecord(input)) throw new Problem("Give an object, in braces, with all of the tool's fields.", { field: "input" });
    return decide("approve", { input });
  }
  const lead = needsSeveral(request) || request.approvers?.depends_on_input
    ? "Your edit is your vote, and drops all earlier votes. The call runs with this input once it has the votes that it needs."
    : "The call runs with this input in place of the model's.";
  return html`
    <${Dialog} ...${dialog} title=${`Edit ${request.tool}`} lead=${lead} verb="Approve with changes" act=${act}>
      <${SchemaForm} schema=${schema} draft=${draft} onDraft=${setDraft} place="input" label="Input" />
    <//>`;
}

function Reject({ request, decide, dialog }) {
  const [reason, setReason] = useDraft(`reason ${request.call_id}`, "");
  return html`
    <${Dialog} ...${dialog} title=${`Reject ${request.tool}`} lead="The call doesn't run. The model is told, and goes on."
      verb="Reject call" tone="danger" act=${() => decide("reject", { reason: reason.trim() })}>
      <${TextField} label="Reason" rows="3" value=${reason} onValue=${setReason}
        hint="Optional. The model reads it, and may repeat it to the user." />
    <//>`;
}

export const approval = {
  label: "Needs approval",
  badge: html`<${Badge} status="waiting">Needs approval<//>`,
  flag: (request) => (refusedEdit(request)
    ? html`<${Badge} tone="bad">Edit refused<//>`
    : needsSeveral(request) && html`<${Badge} status="waiting">${tally(request)}<//>`),
  asks: "asks to call",
  asked: "asked to call",
  Warnings,
  Rule: ({ request }) => html`<${Votes} request=${request} deed="It" />`,
  choices: (request, me) => [
    {
      label: refusedEdit(request) ? "Approve original" : "Approve",
      look: "primary",
      icon: "check",
      verb: "approve",
      barred: hasVoted(request, me) || whyNoSay(request, me),
    },
    { label: "Edit", icon: "edit", Form: Edit, barred: request.approvers?.editable === false || whyNoSay(request, me) },
    { label: "Reject", look: "wary", icon: "cross", Form: Reject, barred: whyOutside(request, me) },
  ],
};
