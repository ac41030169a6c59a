"""Tools of an MCP server, as ordinary tools. Workers need the extra `mcp`; producers do not."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stepwell_shared.checks import (
    check_choice,
    check_seconds,
    check_text,
    checked_items,
)
from stepwell_shared.definitions.context import ByRun
from stepwell_shared.definitions.tools import (
    ApproversOption,
    Effects,
    NeedsApproval,
    RemoteTool,
    Tool,
    define_tool,
)
from stepwell_shared.errors import invalid_config

if TYPE_CHECKING:
    from stepwell_workers.mcp.session import Session

__all__ = ["McpServer"]

# The host goes into messages, so no part of a password may pass for one.
_URL = re.compile(r"https?://(\[[\w:.%]+\]|[^\s/@:?#\[\]]+)(:\d{0,5})?([/?#]\S*)?")


class McpServer:
    """An MCP server to start or to reach. Making one opens no connection.

    Args:
        command: A program and its arguments, spoken to over stdio. Give this or `url`.
        env: Names of the worker's variables that the command may see, and not their values.
        url: A Streamable HTTP endpoint. Give this or `command`.
        api_key_env: The worker's variable that holds the URL's bearer token.
        connect_timeout: Seconds to connect, and to list the tools.
    """

    def __init__(
        self,
        *,
        command: Sequence[str] = (),
        env: Iterable[str] = (),
        url: str | None = None,
        api_key_env: str | None = None,
        connect_timeout: float = 30,
    ) -> None:
        self._command = checked_items("McpServer: command", command, str, "words")
        self._env = checked_items("McpServer: env", _names_only(env), str, "variables' names")
        self._url = url
        self._api_key_env = api_key_env
        self._connect_timeout = connect_timeout
        check_seconds("McpServer: connect_timeout", connect_timeout)
        if bool(self._command) == (url is not None):
            raise invalid_config("McpServer", "give exactly one of command and url.")
        if url is not None and not _URL.fullmatch(str(url)):
            raise invalid_config("McpServer: url", "give an http or https URL, with no password.")
        if (url and self._env) or (self._command and api_key_env):
            raise invalid_config("McpServer", "env goes with command, and api_key_env with url.")
        for variable in (*self._env, api_key_env or "_"):
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(variable)):
                raise invalid_config("McpServer", "give a variable's name, and not its value.")

    def tool(
        self,
        remote_name: str,
        /,
        *,
        effects: Effects | None = None,
        name: str | None = None,
        description: str | None = None,
        needs_approval: NeedsApproval = False,
        approvers: ApproversOption = None,
        idempotent: bool = False,
        errors_change_nothing: bool = False,
        capabilities: Iterable[str] = (),
        timeout: float = 30,
        version: str = "1",
        queue: str | None = None,
        max_call_cost_micros: int = 0,
        available: ByRun[bool] | None = None,
        max_concurrency: int | None = None,
        calls_per_minute: int | None = None,
    ) -> RemoteTool:
        """Declare one of the server's tools. Only its description and input come from the server.

        Args:
            remote_name: The server's name for the tool.
            effects: Required: what a call touches. The server's own hints are ignored.
            name: What the model, permissions and approvals call it. None is `remote_name`.
            description: What the model is told that it does. None is the server's own words.
            approvers: Who must approve, or a function of the arguments that says so.
            needs_approval: Whether a call waits for a person, or a predicate that says so. It gets
                the arguments as attributes.
            idempotent: Whether a call is safe to repeat. Its idempotency key is sent in `_meta`.
            errors_change_nothing: Promises that a write which the server reports as failed did not
                happen, even in part. Otherwise such a write is in doubt.
            capabilities: Permissions that a call needs, beyond those for its name and effects.
            timeout: Seconds that one try may take.
            version: An approval holds for one version.
            queue: Sends calls to the workers whose `--queues` has this name. None is "stepwell".
            max_call_cost_micros: Reserved before each call, and charged in full. 0 is free.
            available: A predicate on the `Context`, which says whether a run may use the tool.
            max_concurrency: The most calls at once, over all workers.
            calls_per_minute: The most calls in a sliding minute, over all workers.
        """
        check_text("McpServer.tool: the server's name for the tool", remote_name)
        name = remote_name if name is None else name
        place = f"tool {name!r}"
        if effects is None:
            raise invalid_config(
                f"{place}: effects",
                'say "none", "read", "write" or "host". The server is not asked.',
            )
        check_choice(f"{place}: errors_change_nothing", errors_change_nothing, (True, False))
        declared: Tool[..., Any] = define_tool(
            lambda: None,
            name=name,
            description=remote_name if description is None else description,
            needs_approval=needs_approval,
            approvers=approvers,
            effects=effects,
            idempotent=idempotent,
            capabilities=capabilities,
            timeout=timeout,
            version=version,
            queue=queue,
            max_call_cost_micros=max_call_cost_micros,
            available=available,
            max_concurrency=max_concurrency,
            calls_per_minute=calls_per_minute,
        )

        def load() -> Tool[..., Any]:
            session = self._session
            from stepwell_workers.mcp.tools import connected

            return connected(declared, session, remote_name, description, errors_change_nothing)

        return RemoteTool(name, load)

    @cached_property
    def _session(self) -> "Session":
        try:
            # The extra is more than the SDK.
            import regex  # noqa: F401

            from stepwell_workers.mcp.session import Session
        except ModuleNotFoundError:
            raise invalid_config(
                "McpServer", 'install Stepwell with its extra "mcp" where the worker runs.'
            ) from None
        return Session(
            self._command, self._env, self._url, self._api_key_env, self._connect_timeout
        )


def _names_only(env: Iterable[str]) -> Iterable[str]:
    # Refused here because the usual message would repeat the value, secrets and all.
    if isinstance(env, Mapping | str):
        raise invalid_config("McpServer: env", 'list the names of variables, as in ["API_TOKEN"].')
    return env
