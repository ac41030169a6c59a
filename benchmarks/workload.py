"""The run that every contender does, and the check that it was done once and rightly.

A prompt names a number and how many times to add to it. The stand-in model asks for one addition
a turn and then repeats the last tool result, so a right answer has been through every tool call.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

INSTRUCTIONS = "Use the tool for every addition, then answer with the total alone."
ADDEND = 7
PIPELINE_CALLS = 5

_starts = count(1)


class BenchmarkError(Exception):
    """The benchmark can't give an honest figure."""


@dataclass(frozen=True)
class Job:
    start: int
    tool_calls: int

    @property
    def prompt(self) -> str:
        return f"Start at {self.start} and add {ADDEND} to it {self.tool_calls} times."

    @property
    def answer(self) -> str:
        return str(self.start + ADDEND * self.tool_calls)

    @property
    def model_calls(self) -> int:
        return self.tool_calls + 1

    @property
    def steps(self) -> int:
        return self.model_calls + self.tool_calls


def new_jobs(how_many: int, tool_calls: int = 2) -> list[Job]:
    """Return jobs whose prompts were never used, so that a stray call can't pass for theirs."""
    return [Job(next(_starts), tool_calls) for _ in range(how_many)]


def check(jobs: Sequence[Job], answers: Sequence[object], calls: Mapping[str, int]) -> None:
    """Raise unless each job got its answer from exactly its own model calls."""
    if len(answers) != len(jobs):
        raise BenchmarkError(f"{len(jobs)} runs gave {len(answers)} answers.")
    for job, answer in zip(jobs, answers, strict=True):
        if answer != job.answer:
            raise BenchmarkError(f"{job.prompt!r} was answered {answer!r}, not {job.answer!r}.")
        if (made := calls.get(job.prompt, 0)) != job.model_calls:
            raise BenchmarkError(f"{job.prompt!r} took {made} model calls, not {job.model_calls}.")
    if strays := calls.keys() - {job.prompt for job in jobs}:
        raise BenchmarkError(f"The model was also called for {min(strays)!r}.")
