"""Another agent, as the tool that its caller's model sees."""

from typing import Any

from stepwell_shared.definitions.agent_options import Delegate
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.models import ToolSpec
from stepwell_shared.values import BadValue


class DelegateTool:
    """A tool takes an object, so any other input goes in one field: `prompt` or `input`."""

    def __init__(self, delegate: Delegate, agent: Agent[Any, Any]) -> None:
        self.delegate = delegate
        self.grants = (f"agent:{agent.name}",)
        self._input = agent.input
        schema = dict(agent.input.schema)
        self._field = ""
        if "properties" not in schema:
            self._field = "prompt" if agent.input.is_text else "input"
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {
                "type": "object",
                "properties": {self._field: schema},
                "required": [self._field],
                "additionalProperties": False,
                **definitions,
            }
        self.spec = ToolSpec(delegate.tool_name, agent.description, schema)

    def arguments_for(self, input: Any) -> Any:
        """Undo `input_from`."""
        return {self._field: input} if self._field else input

    def input_from(self, arguments: dict[str, Any]) -> Any:
        """Return the child's input as plain JSON, or raise BadValue."""
        if self._field and self._field not in arguments:
            raise BadValue(f"{self._field}: Field required.")
        value = arguments[self._field] if self._field else arguments
        self._input.load(value)
        return value
