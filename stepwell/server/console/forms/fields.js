// Labelled controls. A form's Problem that names a field is shown at that field.

import { createContext, html, useContext, useEffect, useId, useRef } from "../core/view.js";

export const FormProblem = createContext(null);

/** `control` is given the attributes that tie it to its label and its notes. */
function Field({ name, label, hint, control }) {
  const [id, found, element] = [useId(), useContext(FormProblem), useRef()];
  const problem = name !== undefined && found?.field === name && found;
  useEffect(() => {
    if (problem) element.current.focus();
  }, [problem]);
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      ${control({ id, ref: element, "aria-invalid": Boolean(problem), "aria-describedby": `${id}-note` })}
      ${problem
        ? html`<small id="${id}-note" class="problem" role="alert">${problem.message}</small>`
        : hint && html`<small id="${id}-note">${hint}</small>`}
    </div>`;
}

/** One line of text or, with `rows`, several. */
export function TextField({ name, label, hint, value, onValue, rows, code, ...rest }) {
  const control = (tied) => html`
    <${rows ? "textarea" : "input"} ...${tied} rows=${rows} class=${code && "code"} spellcheck=${Boolean(rows) && !code}
      autocomplete="off" value=${value} onInput=${({ target }) => onValue(target.value)} ...${rest} />`;
  return html`<${Field} name=${name} label=${label} hint=${hint} control=${control} />`;
}

/** `options` are [value, label, whether it is disabled]. */
export const Select = ({ options, value, onValue, ...rest }) => html`
  <select ...${rest} value=${value} onChange=${({ target }) => onValue(target.value)}>
    ${options.map(([one, label, isDisabled]) => html`<option key=${one} value=${one} disabled=${isDisabled}>${label}</option>`)}
  </select>`;

export const SelectField = ({ name, label, hint, ...rest }) =>
  html`<${Field} name=${name} label=${label} hint=${hint} control=${(tied) => Select({ ...tied, ...rest })} />`;

export const Checkbox = ({ value, onValue, children }) => html`
  <label class="choice">
    <input type="checkbox" checked=${value} onChange=${({ target }) => onValue(target.checked)} />${children}
  </label>`;

/** For a form whose values are one object: `<${TextField} ...${bind("name")} />`. */
export const binder = (values, setValues) => (name) =>
  ({ name, value: values[name], onValue: (value) => setValues({ ...values, [name]: value }) });
