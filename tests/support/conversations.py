"""Agents that show what a session sent them, and a short way to talk to them."""

import json
import secrets

from stepwell import Allow, Block, Memory, ModelReply, define_tool
from tests.support.agents import agent, call, obey, plan
from tests.support.waiting import PATIENCE


@define_tool(effects="none", needs_approval=True)
def gated() -> str:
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


def talker(name, **memory):
    options = {"tools": [gated, fill], "input_guards": [no_rudeness], "memory": Memory(**memory)}
    return agent(name, model=Recalling(), **options)


chat, other = talker("chat"), talker("other")
private = talker("private", scope="user")
forgetful = talker("forgetful", max_session_messages=6)
fleeting = talker("fleeting", ttl=0.7)

GATED = plan(call("gated"))


class Talk:
    """One new session."""

    def __init__(self, fleet, agent="chat", id=None, user_id=None):
        self.fleet, self.agent, self.user_id = fleet, agent, user_id
        self.id = id or secrets.token_hex(4)

    def submit(self, text, **options):
        session = {"session_id": self.id, "user_id": self.user_id}
        return self.fleet.submit(self.agent, text, **session, **options)

    def say(self, text):
        outcome = self.submit(text).result(PATIENCE)
        assert outcome.status == "succeeded", outcome
        return json.loads(outcome.output)

    def messages(self):
        return self.fleet.client.sessions.messages(self.agent, self.id, self.user_id)

    def roles(self):
        return " ".join(message.role for message in self.messages())

    def delete(self):
        return self.fleet.client.sessions.delete(self.agent, self.id, self.user_id)
