"""Workers, people and timers that act on a tree of runs in a random order, until it is at rest."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.definitions.limits import Bounds, StopCondition, lowest
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.delegation import OVERTAKEN, child_result
from stepwell_shared.machine.state import Call, NewSummary, Rules, RunSpec, Session
from stepwell_shared.machine.waits.results import result_of
from stepwell_shared.records.approvals import ApprovalRule
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.records.waitlists import RateLimit, SpentBudget
from stepwell_shared.records.waits import WaitRequest
from tests.shared.machine.random_code import RandomCode
from tests.shared.machine.world import Overtaken, World

ROOT = "run_" + "0" * 20
# Each tool is named for its row of the failure table.
SAFETIES = ("harmless", "idempotent", "undeclared", "write")
ACTIONS = {
    "approval": ["approve"] * 6 + ["reject"],
    "doubt": ["result", "retry", "retry", "end"],
    "question": ["answer"] * 3 + ["reject"],
}
# Under this rule only ben and eva count: ana is the runs' user, and tom is in no group.
RULE = ApprovalRule(2, "finance", allow_submitter=False)
GROUPS = {"ana": ("finance",), "ben": ("finance",), "eva": ("finance",), "tom": ()}
WAITS = (
    WaitRequest("notification", "news", "id", seconds=30),
    WaitRequest("notification", "news", "id"),
    WaitRequest("question", "Which?", seconds=30),
    WaitRequest("sleep", seconds=1),
    WaitRequest("sleep", until=10**13),
)
MOST_ACTIONS = 20_000


class Play:
    """What it notes of calls, by (run id, step), is what really happened to them."""

    def __init__(self, random):
        self.random = random
        session = random.choice([None, Session("a", "s"), Session("a", "s", external=True)])
        start_at = random.choice([None, None, 1_005_000])
        self.world = World(RunSpec(ROOT, "a", "ana", session, start_at=start_at))
        self.trouble = random.choice([0, 0.03, 0.15, 0.4])
        # Where people are slow, approvals expire.
        self.attention = random.choice([1, 1, 0.02])
        self.starts, self.retries, self.seen = Counter(), Counter(), set()
        self.unapproved, self.unknown, self.running = set(), set(), set()
        self.done, self.voters = set(), defaultdict(set)
        self.writes, self.share_of_workflows = set(), random.choice([0, 0, 0.5, 0.9])

    def to_the_end(self):
        for _ in range(MOST_ACTIONS):
            if not (choices := self._choices()):
                return self
            weights = [weight for weight, *_ in choices]
            _, action, *arguments = self.random.choices(choices, weights)[0]
            self.world.now += self.random.randrange(50)
            action(*arguments)
        raise AssertionError("the tree never came to rest")

    def _choices(self):
        world, choices = self.world, []
        for run_id, stored in world.runs.items():
            for name in (one for one in stored.steps if one != stored.asleep):
                choices += [(1, self._work, run_id, name), (self.trouble, self._die, run_id, name)]
        for (run_id, name), (_, due) in world.signals.items():
            choices.append((1 if (due or 0) <= world.now else 0.02, world.deliver, run_id, name))
        # People are not counted on: with only them left to act, a run is stuck.
        if choices:
            choices += [(self.attention, self._decide, one) for one in world.pending.values()]
            choices += [(self.attention, world.notify, *one) for one in world.topic_waiters]
            choices += [
                (0.01, self._steer),
                (self.trouble / 8, self._cancel),
                (self.trouble / 4, self._come_late),
            ]
        return choices

    def _commit(self, run_id, *facts, name=""):
        self.seen.update(type(fact).__name__ for fact in facts)
        self.world.commit(run_id, *facts, name=name)

    def _chance(self, probability):
        return self.random.random() < probability

    def _bill(self, step):
        over = self._chance(self.trouble / 20)
        return f.Bill(step.held + 1 if over else self.random.choice([None, step.held // 2]))

    def _cancel(self):
        self._commit(self.random.choice([*self.world.runs]), f.Halt("CANCELLED", "cancelled"))

    def _steer(self):
        run = self.random.choice([*self.world.runs.values()]).run
        if run.rules and not (run.rules.is_workflow or run.ending) and run.times_steered < 3:
            self._commit(run.spec.id, f.Steered(str(run.times_steered), "no, wait"))

    def _summary(self, run, name, step):
        if not step.started:
            return [f.ModelStarted(name, "model", 10) if self._chance(0.8) else f.Summarized(name)]
        summary = NewSummary("so far", 1) if self._chance(0.7) else None
        failure = None if summary else ("unavailable", "down")
        return [f.Summarized(name, summary, self._bill(step), failure)]

    def _come_late(self):
        """A result or a second decision arrives when the run has moved on."""
        for run_id, name in sorted(self.unknown)[:1]:
            self._commit(run_id, f.LateResult(name, "late"))
        for approval_id in [*self.world.decisions][-1:]:
            run_id, name = ids.place_of_approval(approval_id)
            before = self.world.runs[run_id].parts
            self._commit(run_id, f.Decided(approval_id, name, "approve", "second"), name=name)
            assert self.world.runs[run_id].parts == before, "a second decision counted"

    def _die(self, run_id, name):
        self._lose((run_id, name))
        is_a_bug = self._chance(0.3)
        fact = f.InternalError(name, "KeyError") if is_a_bug else f.Orphaned(name)
        self._commit(run_id, fact, name=name)

    def _lose(self, call):
        if call in self.running:
            self.running.remove(call)
            self.unknown.add(call)

    def _decide(self, approval):
        call = run_id, name = ids.place_of_approval(approval.id)
        action = self.random.choice(ACTIONS[approval.kind])
        edit = {"edited": True} if action == "approve" and self._chance(0.3) else None
        actor, request_id = self.random.choice([*GROUPS]), str(self.random.random())
        details = {"input": edit, "result": "x", "groups": GROUPS[actor]}
        decided = f.Decided(approval.id, name, action, actor, request_id, **details)
        self._commit(run_id, decided, name=name)
        if action in ("approve", "retry") and actor in ("ben", "eva"):
            self.voters[call] = {actor} if edit else self.voters[call] | {actor}
        if (decision := self.world.decisions.get(approval.id)) is None or decision.votes_missing:
            return
        voters = self.voters.pop(call, set())
        if approval.approvers and decision.action in ("approve", "retry"):
            assert voters == {"ben", "eva"}, "a call was let run without both of its approvers"
        match decision.action:
            case "approve":
                self.unapproved.discard(call)
            case "retry":
                self.retries[call] += 1
            case "result":
                self.unknown.discard(call)

    def _work(self, run_id, name):
        run = self.world.runs[run_id].state_for(name)
        try:
            self._commit(run_id, *self._facts(run, name, run.steps[name]), name=name)
        except Overtaken:
            if run.steps[name].kind == "tool":
                self._forget_start((run_id, name))
            self._commit(run_id, f.Halt(OVERTAKEN.code, OVERTAKEN.message), name=name)

    def _facts(self, run, name, step):
        if step.kind in ("notify", "archive"):
            return [(f.FollowUpFailed if self._chance(self.trouble) else f.FollowUpDone)(name)]
        if not step.started and self._chance(self.trouble / 2):
            halt = f.Halt("GUARD_BLOCKED", "blocked")
            waitlists = {
                "model": [RateLimit("p"), SpentBudget("b")],
                "summary": [SpentBudget("b")],
                "tool": [RateLimit("t", is_a_tool=True), SpentBudget("b")],
            }
            waitlist = self.random.choice([None, *waitlists.get(step.kind, ())])
            wait = f.Deferred(name, 0 if waitlist else 1, waitlist)
            return [halt if self._chance(0.1) and not run.ending else wait]
        if step.started and self._chance(self.trouble / 2):
            self._forget_start((run.spec.id, name))
            return [f.NotStarted(name, "a replica", 1)]
        return getattr(self, f"_{step.kind}")(run, name, step)

    def _flow(self, run, name, step):
        return RandomCode(self, run).step(name)

    def _model(self, run, name, step):
        if run.rules and run.rules.is_workflow:
            return self._flow(run, name, step)
        if not (run.has_input or run.spec.session) and self._chance(self.share_of_workflows):
            rules = replace(self._rules(run), is_workflow=True, fails_on_tool_error=False)
            return [f.Opened(rules), f.InputAccepted("hi"), *self._flow(run, name, step)]
        if not step.started:
            opening = [] if run.has_input else [f.Opened(self._rules(run)), f.InputAccepted("hi")]
            opening += [f.Instructed(run.current_agent, "Help.")] * (not run.has_input)
            opening += [f.FilesRefused(("file",))] * bool(run.steering)
            if run.rules and run.rules.agent != run.agent:
                opening.append(f.HandedOver(replace(run.rules, agent=run.agent)))
            opening += [f.SteeringVetted(id, "no, wait") for id in run.steering]
            if run.summarized_for <= run.iterations and self._chance(0.1):
                return [*opening, f.SummaryDue(name)]
            return [*opening, f.ModelStarted(name, "model", self.random.choice([0, 10]))]
        bill, answer = self._bill(step), Message("assistant", "answer")
        if self._chance(self.trouble / 2):
            return [f.ModelFailed(name, "unavailable", "down", bill, True, run.model_index < 1)]
        if self._chance(0.8 if run.iterations == 0 else 0.3):
            return [f.ModelReplied(name, bill), self._batch(run)]
        fact = f.AnswerInvalid(answer, "no.") if self._chance(0.1) else f.Answered(answer, "answer")
        return [f.ModelReplied(name, bill), fact]

    def _rules(self, run):
        limits = {"max_iterations": 4, "max_tool_calls": 14, "max_depth": 2, "approval_timeout": 60}
        limits["max_wait"] = self.random.choice([0.1, 90])
        switches = ("guards_results", "streams", "tells_of_approvals", "tells_of_finish")
        return Rules(
            bounds=Bounds(**lowest(limits, run.spec.limits)),
            stop_when=(StopCondition("tool", "write"),) if self._chance(0.1) else (),
            output_retries=self.random.randrange(2),
            fails_on_tool_error=self._chance(0.1),
            asks_on_doubt=self._chance(0.7),
            **{switch: self._chance(0.5) for switch in switches},
        )

    def _batch(self, run):
        asked, vetted = [], []
        for position in range(1, self.random.choice([1, 2, 2, 3, 3, 4, 11]) + 1):
            name = ids.call_step(run.iterations + 1, position)
            vetted.append(self.vet(run, name))
            asked.append(ToolCall(vetted[-1].call.tool, {}, ids.call_id(run.spec.id, name)))
        return f.BatchVetted(Message("assistant", calls=tuple(asked)), tuple(vetted))

    def vet(self, run, name):
        self.unapproved.discard((run.spec.id, name))
        tool = self.random.choice([*SAFETIES, "agent_a"])
        if self._chance(0.05):
            return f.VettedCall(Call(tool), error=RunError("INVALID_INPUT", "bad"))
        if not ids.branch_of(name) and self._chance(0.05):
            return f.VettedCall(Call("transfer", handoff=self.random.choice("ab")))
        if tool == "agent_a":
            return f.VettedCall(Call(tool, delegate="a", side_by_side=True))
        if unapproved := self._chance(0.3):
            self.unapproved.add((run.spec.id, name))
        rule = RULE if self._chance(0.3) else None
        return f.VettedCall(Call(tool, side_by_side=tool == "harmless", approvers=rule), unapproved)

    def _tool(self, run, name, step):
        call, safety = (run.spec.id, name), step.subject
        rule = run.calls[name].approvers
        if not step.started:
            if run.calls[name].edited and not run.calls[name].uncertain and self._chance(0.3):
                self.unapproved.add(call)
                return [f.AskAgain(name, "the edit is invalid", approvers=rule)]
            self._note_start(run, call, safety)
            return [f.ToolStarted(name, safety, "1", self.random.choice([0, 10]), rule)]
        if self._chance(self.trouble + 0.1):
            how = self.random.choice(["raised", "timed out"])
            self._note_write(call, safety)
            if (safety, how) != ("undeclared", "raised"):
                self._lose(call)
            else:
                self._know(call)
            return [f.ToolBroke(name, how, "broke", self._bill(step), "trace")]
        if self._chance(0.25):
            self._know(call)
            self.done.add(call)
            self._note_write(call, safety)
            request = self.random.choice(WAITS)
            return [f.WaitReturned(name, request, self._bill(step), self._chance(0.5))]
        code = "TOOL_FAILED" if self._chance(0.1) else None
        if not code:
            self._note_write(call, safety)
        if code and run.calls[name].tries > 1:
            # A refusal tells nothing of the tries before it.
            self.running.discard(call)
        else:
            self._know(call)
        return [f.CallReturned(name, "done", self._bill(step), code, is_error=bool(code))]

    def _note_write(self, call, safety):
        if safety != "harmless":
            self.writes.add(call)

    def _forget_start(self, call):
        self.starts[call] -= 1
        self.running.discard(call)

    def _know(self, call):
        self.running.discard(call)
        self.unknown.discard(call)

    def _note_start(self, run, call, safety):
        assert run.ending is None, "an ending run went on"
        assert call not in self.unapproved, "a call started without its approval"
        assert call not in self.done, "a tool that had returned a wait ran again"
        self.starts[call] += 1
        tries = 3 if safety in ("harmless", "idempotent") else 1
        assert self.starts[call] <= tries * (1 + self.retries[call]), "a call was repeated"
        if safety != "harmless":
            first = next(name for name, one in run.calls.items() if not one.handoff)
            assert first == call[1], "a write ran out of its turn"
            assert [one.phase for one in run.calls.values()].count("started") == 0
            self.running.add(call)

    def _delegate(self, run, name, step):
        return [f.Delegated(name, "hi", {}, None)]

    def _collect(self, run, name, step):
        kept = self.world.runs[run.spec.id].kept["result", name]
        if run.calls[name].delegate:
            return [child_result(name, str(kept["value"]), kept["failed"])]
        if wait := run.calls[name].settling:
            if kept["status"] == "ok" and self._chance(0.4):
                return [f.WaitResultRefused(name, WaitRequest(wait.kind), "it doesn't fit")]
            return [result_of(run.rules, name, kept["status"], kept["value"])]
        if self._chance(0.4):
            self.unknown.add((run.spec.id, name))
            return [f.AskAgain(name, "that result is invalid")]
        return [f.CallReturned(name, kept)]
