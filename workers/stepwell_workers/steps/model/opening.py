"""What a run's first step does before it calls the model: fix the rules, and vet the input."""

import secrets

from stepwell_broker.runs.records import read_kept
from stepwell_shared.definitions.limits import WORKFLOW_DEFAULTS, Bounds, SetLimits, lowest
from stepwell_shared.machine.facts import InputAccepted, Opened, SteeringVetted
from stepwell_shared.machine.history import Entry
from stepwell_shared.machine.state import Rules, RunSpec
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import Settings
from stepwell_shared.values import MAX_VALUE_BYTES, BadValue, Shape, as_text, size_of, to_json
from stepwell_workers.project.loading import LoadedAgent
from stepwell_workers.steps.model.history import check_storable
from stepwell_workers.steps.screening import guard, run_hook
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.telemetry import tracing

_TEXT: Shape[str] = Shape(str)


def rules_for(loaded: LoadedAgent, spec: RunSpec, settings: Settings, *more: SetLimits) -> Rules:
    agent = loaded.agent
    limits = lowest(loaded.info.limits, spec.limits, *more)
    return Rules(
        version=agent.version,
        bounds=Bounds(**(WORKFLOW_DEFAULTS | limits if agent.workflow else limits)),
        # Below the root, the default would undercut a higher cap that the root was given.
        caps_descendants=not spec.ancestors or "max_descendants" in limits,
        stop_when=agent.stop_when,
        output_retries=agent.output_retries,
        fails_on_tool_error=agent.on_tool_error == "fail",
        asks_on_doubt=agent.on_doubt == "ask",
        guards_results=bool(agent.output_guards),
        streams=agent.stream is not None,
        tells_of_approvals=agent.hooks.on_approval_requested is not None,
        tells_of_finish=agent.hooks.on_finish is not None or tracing.is_on(),
        retry_delay=settings.timing.retry_delay,
        retention=settings.retention,
        is_workflow=agent.workflow is not None,
        agent="" if agent.name == spec.agent else agent.name,
    )


def open_run(work: Work) -> Message:
    """Note the run's start, and return its first message."""
    work.note(Opened(work.rules))
    agent, shape, given = work.agent, work.submitted.agent.input, work.lease.input()
    _check_size(work, given)
    try:
        value = guard(work, agent.input_guards, shape.load(given), shape, "input")
        stored = shape.dump(value)
    except BadValue as problem:
        raise Halted("INVALID_INPUT", f"the input doesn't fit the agent: {problem}") from None
    _check_size(work, stored)
    message = Message("user", as_text(stored))
    check_storable(work, message)
    run_hook(work, "before_run", input=value)
    entry = None
    if agent.workflow:
        entry = Entry("user", to_json(stored), at=work.store.now(), seed=secrets.token_hex(16))
    work.note(InputAccepted(stored, stored != given, entry))
    return entry or message


def take_steering(work: Work) -> list[Message]:
    """Note what the input guards make of the messages that came since the last call."""
    messages = []
    for id in work.lease.run.steering:
        given = read_kept(work.store, work.spec.id, "steering", id)
        try:
            _check_size(work, given)
            text = guard(work, work.agent.input_guards, given, _TEXT, "input")
            messages.append(Message("user", text, is_steering=True))
            check_storable(work, messages[-1])
        except Halted as halted:
            if halted.code != "GUARD_UNAVAILABLE":
                work.note(SteeringVetted(id, None))
            raise
        work.note(SteeringVetted(id, text))
    return messages


def _check_size(work: Work, value: object) -> None:
    if size_of(value) > (most := work.bounds.max_input_bytes):
        cure = ", or raise Limits.max_input_bytes" if most < MAX_VALUE_BYTES else ""
        raise Halted("LIMIT_EXCEEDED", f"the input is over {most:,} bytes. Send less{cure}.")
