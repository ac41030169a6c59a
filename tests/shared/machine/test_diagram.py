"""The state diagram in the docs has each move that the machine makes, and no other."""

import re
from random import Random

import pytest
from msgspec.structs import replace

from stepwell_shared.definitions.limits import StopCondition
from stepwell_shared.machine import facts as f
from stepwell_shared.machine import transition
from tests.shared.machine import world
from tests.shared.machine.play import Play
from tests.support.fleet import REPOSITORY

PAGE = REPOSITORY / "docs/internals/architecture.md"
START = "[*]"


class WiderPlay(Play):
    """A run may also be refused its first call after it has opened, or stop at a count of calls."""

    def _model(self, run, name, step):
        *opening, last = super()._model(run, name, step)
        is_refused = not run.has_input and self._chance(0.1)
        return [*opening, f.Deferred(name, 1) if is_refused else last]

    def _rules(self, run):
        rules = super()._rules(run)
        counted = replace(rules, stop_when=(StopCondition("tool_calls", 1),))
        return counted if self._chance(0.1) else rules


@pytest.fixture(scope="module")
def made():
    moves = set()

    def watched(before, facts, now):
        after, effects = transition(before, facts, now)
        if after.status != before.status and not after.branch:
            moves.add((before.status, after.status))
        return after, effects

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world, "transition", watched)
        for seed in range(600):
            play = WiderPlay(Random(seed))
            moves.add((START, play.world.root.run.status))
            play.to_the_end()
    return moves


def drawn(page):
    """Return the diagram's moves. `state "a, b or c" as name` stands for each of those statuses."""
    [diagram] = re.findall(r"^stateDiagram-v2\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    groups = {
        name: re.split(", | or ", members)
        for members, name in re.findall(r'state "(.*)" as (\w+)', diagram)
    }
    return {
        (before, after)
        for tail, head in re.findall(r"(\S+) --> ([^\s:]+)", diagram)
        for before in groups.get(tail, [tail])
        for after in groups.get(head, [head])
    }


def test_the_diagram_has_exactly_the_moves_that_the_machine_makes(made):
    assert drawn(PAGE.read_text()) == made


@pytest.mark.parametrize(
    ("right", "wrong", "difference"),
    [
        ("waiting --> running", "", {("waiting", "running")}),
        ("[*] -->", "failed --> queued\n[*] -->", {("failed", "queued")}),
        (", blocked or", " or", {(live, "blocked") for live in ("queued", "running", "waiting")}),
    ],
)
def test_a_missing_or_an_extra_move_is_noticed(made, right, wrong, difference):
    assert drawn(PAGE.read_text().replace(right, wrong)) ^ made == difference
