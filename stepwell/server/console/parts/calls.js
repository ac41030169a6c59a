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

export const verdict = ({ action, actor }) => UNDECIDED[action] ?? `${DECIDED[action] ?? "Decided"} by ${actor}`;
