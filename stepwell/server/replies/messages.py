"""A conversation's messages, and their files."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class ToolCall(BaseModel):
    id: str
    name: str
    arguments: Any


class Summary(BaseModel):
    """What the model was sent in place of all but the `kept` messages before this reply."""

    text: str
    kept: int


class File(BaseModel):
    """`width` and `height` are 0 but for an image, and `pages` but for a PDF."""

    id: str
    media_type: str
    size: int
    name: str | None
    width: int
    height: int
    pages: int


class Message(BaseModel):
    """A tool message answers the call `call_id`, made to the tool `name`."""

    role: Literal["user", "assistant", "tool"]
    content: str
    calls: list[ToolCall]
    call_id: str
    name: str
    is_error: bool
    is_steering: bool = False
    agent: str = Field("", description="Who had taken over, after a handoff.")
    summary: Summary | None = None
    files: list[File]
