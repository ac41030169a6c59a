"""Checking inputs in the producer, where it has the agent itself and not only its name."""

from collections.abc import Iterable, Iterator
from typing import Any

from stepwell_shared.definitions.agents import Agent
from stepwell_shared.errors import invalid_input
from stepwell_shared.values import BadValue


def validated(
    agent: Agent[Any, Any], inputs: Iterable[tuple[str, object]]
) -> Iterator[tuple[str, object]]:
    for place, input in inputs:
        try:
            yield place, agent.input.dump(agent.input.validate(input))
        except BadValue as problem:
            raise invalid_input(f"{place} of agent {agent.name!r}", str(problem)) from None
