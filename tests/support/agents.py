"""Short ways to write the agents of a test."""

import json

from stepwell import ToolCall, define_agent
from stepwell.testing import scripted_model


def agent(name, script=None, **options):
    """An agent with the required words filled in. With no script or model, it `obeys`."""
    if "model" not in options:
        options["model"] = scripted_model(script or [obey] * 30)
    return define_agent(name=name, description=f"Is {name}.", instructions="Help.", **options)


def call(name, /, **arguments):
    return ToolCall(name, arguments)


def plan(*batches):
    """The input for an agent that obeys: each batch is a call, or a list of calls."""
    lists = [batch if isinstance(batch, list) else [batch] for batch in batches]
    return json.dumps([[[one.name, one.arguments] for one in batch] for batch in lists])


def obey(request):
    """Make the calls that the turn's input plans, and then answer with their results as JSON."""
    start = max(index for index, message in enumerate(request.messages) if message.opens_turn)
    opening, *rest = request.messages[start:]
    batches = json.loads(opening.content) if opening.content.startswith("[") else []
    done = sum(message.role == "assistant" for message in rest)
    if done < len(batches):
        return [ToolCall(name, arguments) for name, arguments in batches[done]]
    return json.dumps([message.content for message in rest if message.role == "tool"])
