"""Agents that show what a session sent them, and a short way to talk to them."""

import json
import secrets

from stepwell import Allow, Block, Hooks, Memory, ModelError, ModelReply, define_tool
from tests.support.agents import agent, call, obey, plan
from tests.support.waiting import PATIENCE


@define_tool(effects="none", needs_approval=True)
def unapproved() -> str:
    """Need approval."""
    return "approved"


@define_tool(effects="none")
def fill(size: int = 1) -> str:
    """Return so many letters."""
    return "x" * size


def recall(request):
    """Obey a plan. Answer anything else with the start of each message of the user's so far."""
    asked = [message.content for message in request.messages if message.opens_turn]
    assert request.messages[0].opens_turn
    return obey(request) if asked[-1].startswith("[") else json.dumps([one[:8] for one in asked])


def no_rudeness(value, ctx):
    return Block("rude") if value == "rude" else Allow()


class Recalling:
    id, capabilities, max_call_cost_micros = "recalling", frozenset({"tools"}), 0

    def generate(self, request):
        reply = recall(request)
        return ModelReply(reply) if isinstance(reply, str) else ModelReply(calls=reply)


class Narrow(Recalling):
    """It has room for 10,000 letters, and won't hear of some things."""

    def generate(self, request):
        if sum(len(message.content) for message in request.messages) > 10_000:
            raise ModelError("rejected", "prompt is too long", billed=False)
        if any(message.content == "taboo" for message in request.messages):
            raise ModelError("refused", "the content filter stopped it")
        return super().generate(request)


def no_secrets(event, ctx):
    return Block("secret") if any(one.content == "secret" for one in event.messages) else None


def talker(name, **memory):
    options = {
        "tools": [unapproved, fill],
        "input_guards": [no_rudeness],
        "memory": Memory(**memory),
    }
    return agent(name, model=Recalling(), **options)


chat, other = talker("chat"), talker("other")
private = talker("private", scope="user")
forgetful = talker("forgetful", max_session_messages=6)
narrow = agent("narrow", model=Narrow(), tools=[fill], hooks=Hooks(before_model_call=no_secrets))
fleeting = talker("fleeting", ttl=0.7)

NEEDS_APPROVAL = plan(call("unapproved"))


class Talk:
    """One new session."""

    def __init__(self, fleet, agent="chat", id=None, user_id=None):
        self.fleet, self.agent, self.user_id = fleet, agent, user_id
        self.id = id or secrets.token_hex(4)

    def submit(self, text, **options):
        session = {"session_id": self.id, "user_id": self.user_id}
        return self.fleet.submit(self.agent, text, **session, **options)

    def say(self, text, **options):
        outcome = self.submit(text, **options).result(PATIENCE)
        assert outcome.status == "succeeded", outcome
        return json.loads(outcome.output)

    def messages(self):
        return self.fleet.client.sessions.messages(self.agent, self.id, self.user_id)

    def roles(self):
        return " ".join(message.role for message in self.messages())

    def delete(self):
        return self.fleet.client.sessions.delete(self.agent, self.id, self.user_id)
