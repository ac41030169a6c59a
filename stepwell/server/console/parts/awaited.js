// What a run waits for, in words.

import { html } from "../core/view.js";
import { FLOW_WAIT } from "./calls.js";
import { spelt } from "./values.js";
import { When } from "./widgets.js";

// What it is, given its subject, and the words before its `until`.
const KINDS = {
  approval: (tool) => [`approval of ${tool}`, "expires"],
  doubt: (tool) => [`a decision on ${tool}, which is in doubt`, "expires"],
  question: (question) => [`an answer to “${question}”`, "expires"],
  notification: (topic) => [`a notification on ${topic}`, "times out"],
  sleep: (tool) => [`the time that ${tool === FLOW_WAIT ? "the workflow" : tool} set`, "goes on"],
  budget: (name) => [`the budget ${name}, which is spent`, "gives up"],
  start: () => ["its start", "starts"],
  delegate: (agent) => [`its delegate ${agent}`],
  capacity: (words) => [words, "times out"],
};

const wordsFor = ({ kind, subject }) => KINDS[kind]?.(subject) ?? [subject, "ends"];

export const awaitedThing = (one) => wordsFor(one)[0];

export const Until = ({ one }) => one.until && html`${wordsFor(one)[1]} <${When} at=${one.until} />`;

export const Awaiting = ({ one }) => html`Waits for ${spelt(awaitedThing(one))}${one.until && html` · <${Until} one=${one} />`}`;
