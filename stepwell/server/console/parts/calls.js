// How calls, their steps and their requests name one another, and what a decision is called.
//
// The step t2_1 of run_RUN is listed as apr_RUN_2_1_1, apr_RUN_2_1_2... Its call is call_FIRST_2_1, named
// after the first run of a line of resumes. So a request and a call are matched by their step.

/** What all the listings of one call in one run share. */
export const requestOf = (approvalId) => approvalId.replace(/_\d+$/, "");

/** The step of a call's id, or of an approval's. */
export const stepOf = (id) => `t${id.split("_").slice(2, 4).join("_")}`;

/** The name of a workflow's call that is only a wait. */
export const FLOW_WAIT = "flow:wait";

export const isSummary = (step) => /^s\d/.test(step.id);

export const statusOf = (step) => (step.kind === "wait" && !step.ended_at ? "waiting" : step.status);

/** What a tool returned, without the note that a worker puts before an edited call's result. */
export const ownResult = (content) => content.replace(/^\[An approver changed the input to [^\n]*\]\n/, "");

const DECIDED = {
  approve: "Approved",
  reject: "Rejected",
  answer: "Answered",
  result: "Marked as having happened",
  retry: "Sent to run again",
  end: "Ended",
};
const UNDECIDED = { expire: "Expired", withdraw: "Withdrawn" };

const names = new Intl.ListFormat("en-GB");

export function verdict({ action, actor, input, votes, votes_missing: missing, is_refused: isRefused }) {
  const voters = ["approve", "retry"].includes(action) && votes.length ? names.format(votes.map((vote) => vote.actor)) : actor;
  if (isRefused && action !== "approve") return `Refused ${action} from ${actor}`;
  if (isRefused) return input ? `Refused edit by ${actor}` : `Refused edit, approved by ${voters}`;
  if (missing) return `Edited by ${actor}`;
  return UNDECIDED[action] ?? `${DECIDED[action] ?? "Decided"} by ${voters}`;
}
