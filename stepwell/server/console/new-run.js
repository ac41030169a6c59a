// The form that submits a run.

import { send } from "./api.js";
import { ask, field, readJson, textarea } from "./dialogs.js";
import { h } from "./dom.js";
import { parseDollars } from "./format.js";
import { asJson } from "./values.js";
import { select } from "./widgets.js";

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

function blankOf(schema) {
  if (!schema.properties) return schema.default ?? schema.enum?.[0] ?? BLANKS[schema.type] ?? null;
  return Object.fromEntries(Object.entries(schema.properties).map(([name, one]) => [name, blankOf(one)]));
}

export function newRun(agents, chosen) {
  const agent = select({ onchange: showInput }, agents.map(({ name }) => [name, name]), chosen);
  const [user, session, budgets, cap] = [h("input"), h("input"), h("input"), h("input", { inputmode: "decimal" })];
  const slot = h("div");
  // Sending again after a lost reply must not start a second run.
  const headers = { "Idempotency-Key": `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}` };
  let readInput;

  function showInput() {
    const { input_schema: schema, description } = agents.find(({ name }) => name === agent.value);
    const isText = schema.type === "string";
    const input = textarea(isText ? "" : asJson(blankOf(schema)), { code: !isText, rows: 5 });
    readInput = () => (isText ? input.value : readJson("The input", input.value));
    slot.replaceChildren(field(isText ? "Input" : "Input, as JSON", input, description));
  }

  async function act() {
    const { id } = await send("POST", "runs", {
      agent: agent.value,
      input: readInput(),
      user_id: user.value.trim() || null,
      session_id: session.value.trim() || null,
      budgets: budgets.value.split(",").map((name) => name.trim()).filter(Boolean),
      limits: cap.value.trim() ? { max_cost_micros: parseDollars(cap.value) } : null,
    }, { headers });
    location.hash = `#/runs/${id}`;
  }

  showInput();
  const options = h("div.columns",
    field("User id", user), field("Session id", session), field("Budgets", budgets), field("Cost limit, in $", cap));
  const body = [field("Agent", agent), slot, options];
  ask({ title: "New run", lead: "It is a real run: it spends money and calls tools.", body, verb: "Submit", act });
}
