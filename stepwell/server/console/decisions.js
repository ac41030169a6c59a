// The ways to decide on a call: approve, edit, reject, and the three that resolve a doubt.

import { path, send } from "./api.js";
import { ask, field, readJson, textarea } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { asJson, isRecord, spelt } from "./values.js";
import { button, select, toast } from "./widgets.js";

/** `done` is given the decision. */
export function decisionButtons(approval, done) {
  const decide = async (verb, body) => done(await send("POST", path`approvals/${approval.id}/${verb}`, body));
  return (approval.kind === "doubt" ? forADoubt : forAnApproval)(approval, decide);
}

function forAnApproval({ tool, input }, decide) {
  async function approve({ currentTarget }) {
    currentTarget.disabled = true;
    await decide("approve").catch((error) => toast(error.message));
    currentTarget.disabled = false;
  }
  function edit() {
    const form = inputForm(input);
    ask({
      title: `Edit ${tool}`,
      lead: "The call runs with this input in place of the model's.",
      body: form.element,
      verb: "Approve with changes",
      act: () => decide("approve", { input: form.read() }),
    });
  }
  function reject() {
    const reason = textarea();
    ask({
      title: `Reject ${tool}`,
      lead: "The call doesn't run. The model is told, and goes on.",
      body: field("Reason", reason, "Optional. The model reads it, and may repeat it to the user."),
      verb: "Reject call",
      tone: "danger",
      act: () => decide("reject", { reason: reason.value.trim() }),
    });
  }
  return [
    button("Approve", approve, "primary", "check"),
    button("Edit", edit, "plain", "edit"),
    button("Reject", reject, "wary", "cross"),
  ];
}

function forADoubt({ tool, late_result: late }, decide) {
  function supply() {
    const result = textarea(late ?? "", { code: true, rows: 5 });
    const isJson = h("input", { type: "checkbox", checked: /^[{[]/.test(late ?? "") });
    ask({
      title: `Give the result of ${tool}`,
      lead: "The call took effect. The run goes on as if the tool had returned this.",
      body: [field("Result", result), h("label.choice", isJson, "Read it as JSON")],
      verb: "Use this result",
      act: () => decide("resolve", {
        action: "result",
        result: isJson.checked ? readJson("The result", result.value) : result.value,
      }),
    });
  }
  const confirm = (action, title, lead, verb) => () =>
    ask({ title, lead, verb, tone: "danger", act: () => decide("resolve", { action }) });
  const retry = confirm("retry", `Run ${tool} again?`, "If the first call did take effect, it will happen twice.", "Run it again");
  const end = confirm("end", "End the run?", "It ends with its outcome unknown, and so do the runs above it.", "End the run");
  return [
    button("It happened", supply, "primary", "check"),
    button("Run again", retry),
    button("End run", end, "wary"),
  ];
}

/** A control for each field of an input, or one for all of it as JSON. */
function inputForm(input) {
  const element = h("div.stack");
  const problem = h("p.problem", { role: "alert" });
  let read;

  function showJson(given) {
    const all = textarea(asJson(given), { code: true, rows: 10 });
    read = () => readJson("The input", all.value);
    element.replaceChildren(field("Input, as JSON", all));
  }
  function switchToJson() {
    try {
      showJson(read());
    } catch (error) {
      problem.textContent = error.message;
    }
  }

  if (isRecord(input) && Object.keys(input).length) {
    const fields = Object.entries(input).map(([name, given]) => [name, ...controlFor(name, given)]);
    read = () => Object.fromEntries(fields.map(([name, , readOne]) => [name, readOne()]));
    const controls = fields.map(([name, control]) => field(spelt(name), control));
    patch(element, [controls, button("Edit as JSON", switchToJson, "link"), problem]);
  } else showJson(input);
  return { element, read: () => read() };
}

function controlFor(name, given) {
  const isText = typeof given === "string";
  const shown = isText ? given : asJson(given);
  const rows = Math.min(8, Math.max(shown.split("\n").length, Math.ceil(shown.length / 60), 1));
  const control = typeof given === "boolean"
    ? select({}, [["true", "true"], ["false", "false"]], shown)
    : textarea(shown, { code: !isText, rows });
  // A textarea changes line ends, so a field that was left alone keeps its own value.
  const untouched = control.value;
  const typed = () => (isText ? control.value : readJson(`The field “${name}”`, control.value));
  return [control, () => (control.value === untouched ? given : typed())];
}
