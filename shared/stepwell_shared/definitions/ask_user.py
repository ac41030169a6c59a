"""A ready tool, with which a model asks a person."""

from stepwell_shared.definitions.tools import define_tool
from stepwell_shared.definitions.waits import Wait
from stepwell_shared.errors import StepwellError, ToolError


def _ask_user(question: str, options: list[str] | None = None) -> Wait:
    """Ask the user a question and wait for the answer. Give options if only those will do."""
    try:
        return Wait(question=question, options=options or None)
    except StepwellError as error:
        raise ToolError(error.message.removeprefix("Wait.")) from None


ask_user = define_tool(_ask_user, name="ask_user", effects="none")
"""A tool that puts the model's `question`, with any `options`, in the pending queue."""
