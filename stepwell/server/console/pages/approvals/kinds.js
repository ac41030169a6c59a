// The kinds of request. To add one, write a module like approval.js, and list it here.
//
//   label      its name in the filter
//   badge      shown on the open request
//   flag       given a request, what marks it in the list
//   asks, asked   the words between the agent and the tool, before and after the decision
//   Warnings   a component for what must be read before deciding
//   choices    given a request and who is signed in, its buttons: { label, look, icon }, and a `verb`
//              and `body` to send, or a `Form`. One that is `barred` is off, and text there says why
//
// It may also have:
//
//   gist, Subject   what stands for the call's input, in the list and on the open request
//   Rule       a component for who may decide
//   stages     its own words for those of outcome.js
//
// A Form is given { request, schema, decide, dialog }. It shows a Dialog with `...${dialog}`, whose
// `act` calls `decide(verb, body)`.

import { approval } from "./approval.js";
import { doubt } from "./doubt.js";
import { question } from "./question.js";

export const KINDS = new Map(Object.entries({ approval, doubt, question }));

// A newer server may list a kind that this page doesn't know. It must not pass for an approval.
const UNKNOWN = { asks: "waits on", asked: "waited on", flag: () => null, Warnings: () => null, choices: () => [] };

export const kindOf = (request) => KINDS.get(request.kind) ?? UNKNOWN;
