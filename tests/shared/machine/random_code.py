"""The step of a workflow whose code asks for, withdraws and returns at random."""

from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.history import WAIT, Entry, Issue
from stepwell_shared.machine.state import Activity, Call, Spending, Workflow
from stepwell_shared.records.messages import ToolCall
from stepwell_shared.records.waits import WaitRequest

WAITS = (WaitRequest("notification", "news", "id", seconds=30), WaitRequest("sleep", seconds=1))


class RandomCode:
    def __init__(self, play, run):
        self._play, self._random, self._run = play, play.random, run
        self._stored, self._flow = play.world.runs[run.spec.id], run.workflow or Workflow()

    def step(self, name):
        stored, doing = self._stored, [*self._stored.activities.values()]
        unread = [one for one in stored.messages[self._flow.read :] if isinstance(one, Entry)]
        busy = doing.count(Activity.BUSY)
        fact = f.FlowAdvanced(
            name,
            f.Branches(stored.moves, len(doing), busy, doing.count(Activity.PARKED)),
            read=max(1, len(stored.messages)),
            fed=0,
            spent=sum((one.spent for one in unread if one.spent), Spending()),
            overran=any(one.overran for one in unread),
            has_written=any(one.took_effect for one in unread),
        )
        errors = [one.ending.error for one in unread if one.ending]
        halts = [f.Halt(error.code, error.message) for error in errors]
        if self._run.ending:
            live = [step for step, one in stored.activities.items() if one != Activity.ENDING]
            return [*halts, replace(fact, to_halt=tuple(live[:3]), output="answer")]
        return [*halts, fact] if halts else self._decide(fact)

    def _decide(self, fact):
        chance, random = self._random.random(), self._random
        if chance < 0.03:
            return [f.Halt("WORKFLOW_FAILED", "raised"), fact]
        if chance < (0.08 if fact.branches.open else 0.5 if self._flow.branches else 0.06):
            return [replace(fact, has_returned=True, output="answer")]
        wake_at = random.choice([None, None, self._play.world.now + 500, 10**13])
        least = int(not fact.branches.open and wake_at is None)
        numbers = range(1, 1 + random.choice([least, least, least, 1, 4]))
        steps = tuple(ids.branch_step(self._flow.branches + number) for number in numbers)
        calls = tuple(map(self._call, steps))
        withdrawn = tuple(step for step in self._stored.activities if random.random() < 0.15)
        asked = tuple(ToolCall("any", {}, self._run.spec.call_id(step)) for step in steps)
        entry = Entry("assistant", calls=asked, issue=Issue(steps=steps, withdrawn=withdrawn))
        return [replace(fact, entry=entry, calls=calls, wake_at=wake_at)]

    def _call(self, step):
        if self._random.random() < 0.15:
            vetted = f.VettedCall(Call(WAIT), wait=self._random.choice(WAITS))
        else:
            vetted = self._play.vet(self._run, step)
        call = replace(vetted.call, is_withdrawn=self._random.random() < 0.05)
        return f.NewCall(step, {}, replace(vetted, call=call))
