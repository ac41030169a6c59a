"""Large amounts of each thing, put straight into a `Keyspace`."""

from stepwell_broker.admission.providers.permits import Permit
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.records.waitlists import Breaker
from stepwell_shared.settings import Provider
from stepwell_shared.values import to_json
from tests.support.keyspace import RUN, record, state

SESSION = Session("clerk", "s1")


def run_ids(count):
    return [f"run_{number:020}" for number in range(count)]


def send(space, commands):
    """Each command's second word is a key, without the namespace."""
    whole = [(name, space.key(key), *rest) for name, key, *rest in commands]
    for start in range(0, len(whole), 1000):
        space.store.pipeline(whole[start : start + 1000])


def retired_trees(space, trees, size):
    """Return each tree's runs, in the order of their creation."""
    runs = run_ids(trees * size)
    families = [runs[start : start + size] for start in range(0, len(runs), size)]
    commands = []
    for root, *descendants in families:
        commands.append(("ZADD", "retained", 1, root))
        commands += [("RPUSH", f"run:{root}:tree", run) for run in descendants]
    for run in runs:
        fields = ("v", 2, "agent", "clerk", "status", "failed", "retired", 1, "state", state(run))
        commands += [
            ("HSET", f"run:{run}", *fields),
            ("RPUSH", f"run:{run}:messages", *["x" * 500] * 6),
            ("XADD", f"run:{run}:events", "1-0", "e", "{}"),
            ("ZADD", "runs:failed", 1, run),
            ("ZADD", "runs:failed:clerk", 1, run),
        ]
    send(space, commands)
    return families


def lanes_of_lost_steps(space, lanes, steps):
    commands = [("HSET", f"run:{RUN}", "v", 2)]
    for lane in range(lanes):
        members = [part for step in range(steps) for part in (1, f"{RUN}:t{lane}_{step}")]
        commands += [
            ("ZADD", "lanes", 5, f"q{lane}"),
            ("HSET", "resend-marks", f"q{lane}", "5:0"),
            ("ZADD", f"lane:q{lane}", *members),
        ]
    send(space, commands)


def waitlists_with_room(space, waitlists, waiters):
    runs, commands = iter(run_ids(waitlists * waiters)), []
    for budget in (f"budget:b{number}" for number in range(waitlists)):
        commands += [("HSET", budget, "v", 2, "limit", 10**9)]
        commands += [("ZADD", "waitlists", 1, space.key(budget))]
        for _, run in zip(range(waiters), runs, strict=False):
            commands += [("ZADD", f"{budget}:waiting", 1, f"{run}:m1")]
            commands += [("HSET", f"run:{run}", "step:m1", record(run))]
    send(space, commands)


def permit(space, **limits):
    provider = Provider(api="openai-chat", **limits)
    return Permit(space.store, f"{RUN}:m1", "token", Breaker("openai", "big"), provider)


def long_turn(space, count, size):
    """Make RUN the first turn of SESSION, with a model step ready. Return its messages."""
    messages = [Message("user", f"{number:<{size}}") for number in range(count)]
    run = {"v": 2, "rev": 0, "seq": 1, "created": 1, "state": state(session=SESSION)}
    space.seed({f"run:{RUN}": run | {"step:m1": record()}, "session:clerk::s1:turns": [RUN]})
    commands = [("RPUSH", f"run:{RUN}:messages", to_json(message)) for message in messages]
    send(space, [*commands, ("ZADD", "lane:stepwell", 1, f"{RUN}:m1")])
    return messages
