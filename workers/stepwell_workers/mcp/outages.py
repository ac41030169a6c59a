"""A server that is down when its tools are loaded. This needs no SDK."""

from typing import Any

from stepwell_shared.definitions.tools import Tool
from stepwell_shared.errors import StepwellError


class ServerDown(StepwellError):
    """A failure to list a server's tools that may pass by itself."""

    stand_in: Tool[..., Any]
    """The tool as it was declared, with no schema. Each call of it tries the server again."""
