// How calls, their steps and their requests name one another, and what a decision is called.
//
// The call call_RUN_2_1 is the step t2_1 of run_RUN, and is listed as apr_RUN_2_1_1, apr_RUN_2_1_2...

export const callOf = (approvalId) => approvalId.replace(/^apr_(.*)_\d+$/, "call_$1");

export const stepOf = (callId) => `t${callId.split("_").slice(2).join("_")}`;

/** What a tool returned, without the note that a worker puts before an edited call's result. */
export const ownResult = (content) => content.replace(/^\[An approver changed the input to [^\n]*\]\n/, "");

const DECIDED = {
  approve: "Approved",
  reject: "Rejected",
  result: "Marked as having happened",
  retry: "Sent to run again",
  end: "Ended",
};
const UNDECIDED = { expire: "Expired", withdraw: "Withdrawn" };

export function verdict({ action, actor, isRefused }) {
  if (isRefused) return `Refused ${action === "result" ? "result from" : "edit by"} ${actor}`;
  return UNDECIDED[action] ?? `${DECIDED[action] ?? "Decided"} by ${actor}`;
}

/**
 * A call's decisions, each with `isRefused`. An edit or a result was refused if the call was listed
 * again after it, unless that was because the edit ran and went in doubt.
 */
export function withRefusals(decisions, { isListed, wentInDoubt }) {
  const ran = wentInDoubt && decisions.findLast(({ action }) => action === "approve");
  return decisions.map((one, at) => {
    const isFollowed = isListed || at < decisions.length - 1;
    return { ...one, isRefused: isFollowed && one !== ran && (one.action === "result" || one.input !== null) };
  });
}

/** A run's decisions by their call's id, each with `isRefused`. */
export function decisionsOf(run) {
  const listed = new Set(run.pending_approvals.map(callOf));
  const inDoubt = new Set(run.steps.filter(({ status }) => status === "in_doubt").map((step) => step.call_id));
  return new Map([...Map.groupBy(run.decisions, (one) => callOf(one.approval_id))].map(([call, decisions]) =>
    [call, withRefusals(decisions, { isListed: listed.has(call), wentInDoubt: inDoubt.has(call) })]));
}
