// A tool's rule for who approves, and the votes so far. The server has the last word on both.

import { html } from "../../core/view.js";
import { Icon } from "../../parts/icons.js";
import { spelt } from "../../parts/values.js";
import { When } from "../../parts/widgets.js";

export const hasVoted = ({ votes }, me) => votes.some(({ actor }) => actor === me.name);

export const needsSeveral = ({ approvers: rule }) => rule?.count > 1;

export const tally = ({ approvers: rule, votes }) => `${votes.length} of ${rule.count} votes`;

/** Why the rule keeps `me` from deciding at all, if it does. */
export const whyOutside = ({ approvers: rule }, me) =>
  rule?.group && !me.groups.includes(rule.group) && `Your token is not in the group “${rule.group}”.`;

/** Why the rule keeps `me` from saying yes, to this input or to another. */
export const whyNoSay = (request, me) => whyOutside(request, me)
  || (request.approvers?.allow_submitter === false && request.user_id === me.name && "This run is yours, so others must approve.");

/** `deed` is what the votes are for. */
export function Votes({ request: { approvers: rule, votes }, deed }) {
  if (!rule || (rule.count === 1 && !rule.group && rule.allow_submitter && rule.editable)) return null;
  return html`
    <div class="votes">
      <p>
        <strong>${deed} needs ${rule.count === 1 ? "one person" : `${rule.count} people`}${rule.group && [" from ", spelt(rule.group)]}.</strong>
        ${!rule.allow_submitter && " Whoever submitted the run has no vote."}
        ${!rule.editable && " The input can't be edited."}
      </p>
      <ul aria-label="Votes">
        ${votes.map(({ actor, at, reason }) => html`
          <li key=${actor}><${Icon} name="check" /><span>${spelt(actor)} · <${When} at=${at} />${reason && [": ", spelt(reason)]}</span></li>`)}
      </ul>
    </div>`;
}
