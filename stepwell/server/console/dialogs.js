// Forms that open over the page. No refresh touches them, and a refusal leaves what was typed.

import { parseJson } from "./api.js";
import { h } from "./dom.js";
import { button } from "./widgets.js";

export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small", hint));

export const textarea = (text = "", { code = false, rows = 3 } = {}) =>
  h(code ? "textarea.code" : "textarea", { rows, spellcheck: String(!code) }, text);

export function readJson(place, text) {
  try {
    return parseJson(text);
  } catch (error) {
    throw new Error(`${place} is not valid JSON. ${error.message}`);
  }
}

/** `act` is awaited when the form is sent. If it throws, the dialog stays and says why. */
export function ask({ title, lead, body, verb, tone = "primary", dismiss = "Cancel", act }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h(`button.button.${tone}`, verb);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.disabled = false;
  }
  const dialog = h("dialog", { "aria-label": title },
    h("form", { onsubmit },
      h("h2", title), h("p.lead", lead), body, problem,
      h("div.actions", button(dismiss, () => dialog.close()), confirm)));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
