// The controls for a draft (see drafts.js). A new kind of control is a kind there and a row here.

import { asJson, readJson } from "../core/json.js";
import { expected } from "../core/problem.js";
import { html, useState } from "../core/view.js";
import { spelt } from "../parts/values.js";
import { Button } from "../parts/widgets.js";
import { choicesOf, draftOf, jsonDraft, placeOf, sketchOf, textOf } from "./drafts.js";
import { SelectField, TextField } from "./fields.js";

const rowsFor = (text, least) => Math.min(12, Math.max(text.split("\n").length, Math.ceil(text.length / 60), least));

/** What every leaf's control is given. */
function leaf({ draft, onDraft, place, label, hint }) {
  const { schema, isRequired } = draft;
  const need = !isRequired && (schema.default == null ? "Optional." : `Optional: ${JSON.stringify(schema.default)} if empty.`);
  const notes = [hint ?? schema.description, schema.format && `Format: ${schema.format}.`, need];
  return {
    name: place,
    label,
    hint: notes.filter(Boolean).join(" "),
    value: textOf(draft),
    onValue: (text) => onDraft({ ...draft, text }),
  };
}

function Choice(props) {
  const { draft } = props;
  const choices = choicesOf(draft).map((one) => [asJson(one), typeof one === "string" ? one : asJson(one)]);
  const [text, mayBeEmpty] = [textOf(draft), !draft.isRequired || draft.schema.isNullable];
  const odd = text && !choices.some(([value]) => value === text) ? [[text, text]] : [];
  return html`<${SelectField} ...${leaf(props)} options=${[["", mayBeEmpty ? "" : "Choose…", !mayBeEmpty], ...odd, ...choices]} />`;
}

function Fields({ draft, onDraft, place, label, isTop }) {
  const controls = draft.fields.map(([name, one], at) => html`
    <${Control} key=${name} draft=${one} place=${placeOf(place, name)} label=${spelt(name)}
      onDraft=${(changed) => onDraft({ ...draft, fields: draft.fields.with(at, [name, changed]) })} />`);
  if (isTop) return controls.length ? controls : html`<p class="lead">It has no fields.</p>`;
  return html`<fieldset class="group"><legend>${label}</legend>${controls}</fieldset>`;
}

function Items({ draft, onDraft, place, label }) {
  const set = (items) => onDraft({ ...draft, items });
  return html`
    <fieldset class="group">
      <legend>${label}</legend>
      ${draft.items.map((one, at) => html`
        <div class="item">
          <${Control} draft=${one} place=${placeOf(place, at)} label=${`Item ${at + 1}`}
            onDraft=${(changed) => set(draft.items.with(at, changed))} />
          <${Button} kind="link" onClick=${() => set(draft.items.toSpliced(at, 1))}>Remove<//>
        </div>`)}
      <${Button} kind="link" icon="plus" onClick=${() => set([...draft.items, draft.newItem()])}>Add an item<//>
    </fieldset>`;
}

const CONTROLS = {
  object: Fields,
  list: Items,
  choice: Choice,
  // Not type="number", which turns what it can't read into nothing, and changes under a scroll.
  number: (props) => html`<${TextField} ...${leaf(props)} inputmode="decimal" />`,
  text: (props) => html`<${TextField} ...${leaf(props)} rows=${rowsFor(textOf(props.draft), props.isTop ? 4 : 1)} />`,
  json: (props) => html`
    <${TextField} ...${leaf({ ...props, label: [props.label, ", as JSON"] })} code
      rows=${rowsFor(textOf(props.draft), props.isTop ? 8 : 2)} />`,
};

const Control = (props) => html`<${CONTROLS[props.draft.kind]} ...${props} />`;

/** A form for `draft`, with a way to JSON and back. Read it with `readDraft(draft, place)`. */
export function SchemaForm({ schema, draft, onDraft, place, label, hint }) {
  const [problem, setProblem] = useState(null);
  const hasFields = ["object", "list"].includes(draftOf(schema, draft.given).kind);
  function change(changed) {
    setProblem(null);
    onDraft(changed);
  }
  function toggle() {
    try {
      change(draft.kind === "json" ? draftOf(schema, readJson(textOf(draft))) : jsonDraft(sketchOf(draft)));
    } catch (error) {
      setProblem(expected(error));
    }
  }
  return html`
    <${Control} draft=${draft} onDraft=${change} place=${place} label=${label} hint=${hint} isTop />
    ${hasFields && html`<${Button} kind="link" onClick=${toggle}>${draft.kind === "json" ? "Edit as a form" : "Edit as JSON"}<//>`}
    ${problem && html`<p class="problem" role="alert">${problem.message}</p>`}`;
}
