// What a resume or a fork may have in place of what its run was submitted with.

import { parseDollars, parseNames } from "../core/format.js";
import { about, Problem } from "../core/problem.js";
import { html } from "../core/view.js";
import { binder, Checkbox, TextField } from "./fields.js";

export const RESUMABLE = ["failed", "blocked", "cancelled", "outcome_unknown"];

const wholeNumber = (least) => (text) => {
  if (!/^\d{1,9}$/.test(text) || Number(text) < least) throw new Problem(`Give a whole number, ${least} or more.`);
  return Number(text);
};

const LIMITS = [
  ["max_cost_micros", "Cost limit, in $", parseDollars],
  ["max_duration", "Time limit, in s", wholeNumber(1)],
  ["max_tool_calls", "Most tool calls", wholeNumber(0)],
  ["max_iterations", "Most model calls", wholeNumber(1)],
];

/** `budgets` are those of the run. A batch's runs each have their own, and it gives none. */
export const blankRestart = (budgets) => ({
  ...Object.fromEntries(LIMITS.map(([name]) => [name, ""])),
  hasLimits: false,
  budgets: budgets?.join(", ") ?? "",
  usual: budgets?.join(", ") ?? "",
  isOfMany: !budgets,
});

/** Return the body to send, or throw a Problem. Null keeps what the submit had. */
export function readRestart(values) {
  const given = LIMITS.filter(([name]) => values.hasLimits && values[name].trim());
  const limits = given.map(([name, , read]) => [name, about(name, () => read(values[name].trim()))]);
  const budgets = values.budgets.trim() === values.usual ? null : parseNames(values.budgets);
  return { limits: values.hasLimits ? Object.fromEntries(limits) : null, budgets };
}

export function RestartFields({ values, onValues }) {
  const bind = binder(values, onValues);
  return html`
    <${TextField} ...${bind("budgets")} label="Budgets" placeholder="one, another" autocapitalize="off"
      hint=${values.isOfMany && "If this is empty, each run keeps its own."} />
    <${Checkbox} ...${bind("hasLimits")}>Replace the limits of the submit<//>
    ${values.hasLimits && html`
      <div class="columns">${LIMITS.map(([name, label]) => html`<${TextField} ...${bind(name)} label=${label} inputmode="decimal" />`)}</div>
      <small>All of the submit's limits go. The agent's and the project's stay, and these can only lower them.</small>`}
    <small>The submit's headers are not kept. If its tools need them, use the client or the API.</small>`;
}
