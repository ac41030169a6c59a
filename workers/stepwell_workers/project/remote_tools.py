"""An agent's tools that a server describes, which may be down or write a schema of any shape."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.models import ToolSpec
from stepwell_shared.definitions.tools import RemoteTool, Tool
from stepwell_shared.errors import StepwellError
from stepwell_shared.values import to_json
from stepwell_workers.mcp.outages import ServerDown

log = logging.getLogger(__name__)

# Seconds between tries of a server that is down, and that a step waits for one.
_PAUSE = _WAIT = 2.0


class LoadedTools:
    """An agent's tools by name, with a stand-in for each whose server has not answered yet."""

    def __init__(self, agent: Agent[Any, Any]) -> None:
        self.by_name: dict[str, Tool[..., Any]] = {}
        self.outages: dict[RemoteTool, str] = {}
        for tool in agent.tools:
            try:
                self.by_name[tool.name] = tool.load() if isinstance(tool, RemoteTool) else tool
            except ServerDown as down:
                assert isinstance(tool, RemoteTool)
                self.by_name[tool.name], self.outages[tool] = down.stand_in, down.message
        self._trying = threading.Lock()
        self._tried_at = 0.0

    def retry(self, on_change: Callable[[], object]) -> None:
        """Ask the servers that were down again, unless that was done a moment ago."""
        is_due = self.outages and time.monotonic() - self._tried_at > _PAUSE
        if is_due and self._trying.acquire(blocking=False):
            trial = threading.Thread(target=self._try, args=[on_change], name="mcp", daemon=True)
            trial.start()
            trial.join(_WAIT)

    def _try(self, on_change: Callable[[], object]) -> None:
        try:
            for tool, last_problem in list(self.outages.items()):
                try:
                    self.by_name[tool.name] = tool.load()
                    on_change()
                except StepwellError as error:
                    if error.message != last_problem:
                        log.warning("Tool %s is still unavailable: %s", tool.name, error.message)
                    self.outages[tool] = error.message
                else:
                    log.info("The server of tool %s has answered", tool.name)
                    del self.outages[tool]
        finally:
            self._tried_at = time.monotonic()
            self._trying.release()


def in_words(spec: ToolSpec) -> ToolSpec:
    """Return a tool as any provider takes it: with its schema as a part of its description."""
    schema = f"Its arguments must fit this JSON Schema: {to_json(spec.input_schema)}"
    return ToolSpec(spec.name, f"{spec.description}\n\n{schema}", {"type": "object"})
