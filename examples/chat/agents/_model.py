"""The agent's model: a script, unless CHAT_MODEL names a real one as ALIAS:MODEL."""

import os
import time
from collections.abc import Callable

from stepwell import Model, ModelAdapter, ModelReply, ModelRequest, ToolCall

STORY = (
    "Once there was a desk lamp that wanted to see the world. It was packed in a box, driven to a "
    "depot, and put on the wrong van. It saw the coast, two mountains and a great many "
    "roundabouts. A driver read it the football results. A dog slept on it for most of a Tuesday. "
    "When it came at last to the right door, it was set on a desk by a window, and it found that "
    "it could see quite enough of the world from there. The end."
)
WHERE_TO = {"question": "Where should the $80 go?", "options": ["Card", "Store credit"]}


def reply_to(request: ModelRequest) -> ModelReply:
    last = request.messages[-1]
    words = last.content.lower()
    if last.name == "ask_user":
        return ModelReply(calls=[ToolCall("refund", {"order": "1042", "to": last.content})])
    if last.name == "refund":
        refused = "I'm sorry: the refund was not approved."
        return ModelReply(refused if last.is_error else "Your $80 is on its way back to you.")
    if last.name == "track_order":
        return ModelReply(last.content)
    if last.files:
        return ModelReply(f"Thank you. I have added {last.files[0].name} to your case.")
    if "refund" in words:
        return ModelReply("I can arrange that.", calls=[ToolCall("ask_user", WHERE_TO)])
    if "order" in words:
        return ModelReply("One moment.", calls=[ToolCall("track_order", {})])
    return ModelReply(STORY if "story" in words else "Ask me about your order, or for a refund.")


class Script:
    id = "script"
    capabilities = frozenset({"tools", "images", "pdfs"})
    max_call_cost_micros = 0

    def generate(self, request: ModelRequest) -> ModelReply:
        return reply_to(request)

    def stream(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        reply = reply_to(request)
        for start in range(0, len(reply.text), 6):
            on_text(reply.text[start : start + 6])
            time.sleep(0.1)
        return reply


def chosen_model() -> Model | ModelAdapter:
    if chosen := os.environ.get("CHAT_MODEL"):
        alias, _, model = chosen.partition(":")
        return Model(model, auth=alias)
    return Script()
