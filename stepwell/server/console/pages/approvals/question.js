// A call that asks a person something: answer it, or decline.

import { useDraft } from "../../core/identity.js";
import { html } from "../../core/view.js";
import { Dialog } from "../../forms/dialog.js";
import { draftOf, readDraft } from "../../forms/drafts.js";
import { TextField } from "../../forms/fields.js";
import { SchemaForm } from "../../forms/schema-form.js";
import { Prose, spelt } from "../../parts/values.js";
import { Badge, Notice } from "../../parts/widgets.js";

const Warnings = ({ request: { error, earlier_decisions: earlier } }) => error && html`
  <${Notice} tone="bad" title=${`The answer that ${earlier.at(-1).actor} gave was refused`}><${Prose} text=${error} /><//>`;

const Subject = ({ request }) => html`<div class="question"><${Prose} text=${request.question} whole /></div>`;

function Answer({ request, decide, dialog }) {
  const schema = request.answer_schema;
  // By the call, so that a refused answer is there to be mended.
  const [draft, setDraft] = useDraft(`answer ${request.call_id}`, draftOf(schema, undefined));
  return html`
    <${Dialog} ...${dialog} title="Answer the question" lead="The model gets your answer, and goes on." verb="Send answer"
      act=${() => decide("answer", { answer: readDraft(draft, "answer") })}>
      <${Prose} text=${request.question} />
      <${SchemaForm} schema=${schema} draft=${draft} onDraft=${setDraft} place="answer" label="Answer" />
    <//>`;
}

function Decline({ request, decide, dialog }) {
  const [reason, setReason] = useDraft(`declined ${request.call_id}`, "");
  return html`
    <${Dialog} ...${dialog} title="Decline the question" lead="The model is told that there is no answer, and goes on."
      verb="Decline question" tone="danger" act=${() => decide("reject", { reason: reason.trim() })}>
      <${TextField} label="Reason" rows="3" value=${reason} onValue=${setReason}
        hint="Optional. The model reads it, and may repeat it to the user." />
    <//>`;
}

const badge = html`<${Badge} tone="accent">Question<//>`;

export const question = {
  label: "Question",
  badge,
  flag: ({ error }) => (error ? html`<${Badge} tone="bad">Answer refused<//>` : badge),
  gist: (request) => request.question,
  asks: "asks, through",
  asked: "asked, through",
  Warnings,
  Subject,
  stages: {
    queued: ["busy", "Waiting for a worker to check it."],
    running: ["busy", "A worker is checking it."],
    done: ["good", "The model has the answer."],
    error: ["bad", "The answer was not used."],
    not_run: ["plain", "The question has no answer."],
  },
  choices: ({ options }) => [
    ...(options?.map((answer) => ({ label: spelt(answer), look: "option", verb: "answer", body: { answer } }))
      ?? [{ label: "Answer", look: "primary", icon: "edit", Form: Answer }]),
    { label: "Decline", look: "wary", icon: "cross", Form: Decline },
  ],
};
