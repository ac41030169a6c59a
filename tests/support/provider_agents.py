"""Agents whose models are at the scripted provider, and ways to read what their runs did."""

from tests.support.agents import agent
from tests.support.provider_server import APIS
from tests.support.waiting import PATIENCE, wait_for


def provider_table(alias, api="openai-chat", more="free = true", url="$provider"):
    return f'[providers.{alias}]\napi = "{api}"\nbase_url = "{url}"\n{more}\n'


# A free provider for each API, whose alias is "via-" and the API's name.
EVERY_API = "".join(provider_table(f"via-{api}", api) for api in APIS)
# The same, but asked for typed answers by schema, as OpenAI and Anthropic are.
SCHEMA_MODE = "".join(
    provider_table(f"schema-{api}", api, 'free = true\ntyped_answers = "schema"') for api in APIS
)


def at_every_api(name, model="first", via="via", **options):
    """One agent for each API, named `name`/`api`. Assign them to names, for a worker to find."""
    return [agent(f"{name}/{api}", model=model, auth=f"{via}-{api}", **options) for api in APIS]


def events_of(run, type):
    """The data of a finished run's events of one type."""
    return [event.data for event in run.events(timeout=PATIENCE) if event.type == type]


def attempts(run):
    """How each model call of a finished run went: (model, "completed" or why it failed)."""
    ends = ("model.completed", "model.failed")
    ended = [event.data for event in run.events(timeout=PATIENCE) if event.type in ends]
    return [(data["model"], data.get("reason", "completed")) for data in ended]


def wait_until_waitlisted(fleet, owner, count=1):
    """Wait until `count` steps are on the waitlist of a rate limit or a breaker."""
    waitlist = f"{owner}:waiting"
    wait_for(lambda: fleet.redis.raw.zcard(waitlist) == count, f"{count} steps on {waitlist}")


def close_breakers(fleet):
    for key in fleet.redis.raw.scan_iter(f"{fleet.namespace}:breaker:*", count=10_000):
        fleet.redis.raw.delete(key)
