from datetime import UTC, datetime

import pytest

from stepwell import Approvers, StepwellError, Wait, define_tool


class Opaque:
    pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "exactly one of"),
        ({"topic": "a", "seconds": 1}, "exactly one of"),
        ({"topic": ""}, "Wait.topic: give valid text"),
        ({"topic": "\ud800"}, "Wait.topic: give valid text"),
        ({"question": "?" * 4001}, "1 to 4,000"),
        ({"seconds": -1}, "Wait.seconds"),
        ({"seconds": float("nan")}, "Wait.seconds"),
        ({"until": datetime(2030, 1, 1)}, "has a time zone"),
        ({"until": datetime.now(UTC), "timeout": 5}, "go with a topic or a question"),
        ({"topic": "a", "timeout": 0}, "Wait.timeout"),
        ({"topic": "a", "options": ["b"]}, "go with a question"),
        ({"question": "?", "options": "ab"}, "give a list of strings"),
        ({"question": "?", "options": []}, "give 1 to 100"),
        ({"question": "?", "options": ["a"], "output": str}, "has no output"),
        ({"topic": "a", "output": Opaque}, "Wait.output: give a type"),
        ({"topic": "a", "timeuot": 1}, "Did you mean 'timeout'"),
    ],
)
def test_a_wait_that_makes_no_sense_is_refused(options, words):
    with pytest.raises(StepwellError, match=f"INVALID_CONFIG: .*{words}"):
        Wait(**options)


@pytest.mark.parametrize(
    "options", [{"count": 0}, {"count": 21}, {"group": ""}, {"editable": 0}, {"groups": ["a"]}]
)
def test_approvers_that_make_no_sense_are_refused(options):
    with pytest.raises(StepwellError, match="INVALID_CONFIG: Approvers"):
        Approvers(**options)


@pytest.mark.parametrize("approvers", [2, "finance", Approvers])
def test_a_tool_takes_only_approvers_or_a_function(approvers):
    with pytest.raises(StepwellError, match=r"approvers: give an Approvers\(...\)"):
        define_tool(len, name="count", description="Count.", approvers=approvers)


def test_a_tool_that_is_called_from_code_returns_its_wait_and_still_checks_its_own_results():
    @define_tool
    def fetch(is_ready: bool) -> int | Wait:
        """Fetch."""
        return "many" if is_ready else Wait(seconds=5)

    assert fetch(False) == Wait(seconds=5)
    with pytest.raises(StepwellError, match="INVALID_OUTPUT"):
        fetch(True)
