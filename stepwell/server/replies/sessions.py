"""Sessions, and chats' threads."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from stepwell.server.replies.common import Page, TwoWayPage
from stepwell.server.replies.messages import Message


class Added(BaseModel):
    added: int


class ChatHistory(BaseModel):
    messages: list[dict[str, Any]] = Field(description="The AI SDK's UIMessages, oldest first.")
    run_id: str | None = Field(description="The live turn, whose reply follows. Null if none.")


class Session(BaseModel):
    id: str
    agent: str
    user_id: str | None
    message_count: int
    created_at: datetime
    updated_at: datetime
    tenant: str | None


class SessionPage(Page):
    items: list[Session]


class RecentSessionPage(TwoWayPage):
    items: list[Session]


class MessagePage(Page):
    items: list[Message]
    owner: str | None = Field(description="The session's user. Null if it is shared.")
    live_turns: list[str] = Field(description="The first runs whose messages are yet to join it.")
