"""The last look for secrets in what a step reports, since a validator's words may be in it."""

from msgspec.structs import replace

from stepwell_shared.machine import facts as f
from stepwell_workers.telemetry.secrets import scrub


def scrubbed(fact: f.Fact) -> f.Fact:
    match fact:
        case f.CallReturned():
            return replace(fact, content=scrub(fact.content))
        case f.BatchVetted():
            return replace(fact, calls=tuple(map(_scrubbed_call, fact.calls)))
        case f.Halt():
            return replace(fact, message=scrub(fact.message))
        case f.AnswerInvalid() | f.WaitResultRefused():
            return replace(fact, problem=scrub(fact.problem))
        case f.AskAgain(error=str(error)):
            return replace(fact, error=scrub(error))
        case f.FlowAdvanced() | f.TakenOver():
            calls = (replace(one, vetted=_scrubbed_call(one.vetted)) for one in fact.calls)
            return replace(fact, calls=tuple(calls))
    return fact


def _scrubbed_call(vetted: f.VettedCall) -> f.VettedCall:
    if vetted.error is None:
        return vetted
    return replace(vetted, error=replace(vetted.error, message=scrub(vetted.error.message)))
