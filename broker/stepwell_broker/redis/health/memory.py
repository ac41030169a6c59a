"""Turning new work away while Redis is nearly full. `memory.lua` has the check."""

from stepwell_broker.redis.connections import out_of_memory
from stepwell_shared.errors import StepwellError, invalid_config


def no_room(refusal: bytes) -> StepwellError:
    if refusal == b"no info":
        return invalid_config(
            "redis_url",
            "its user may not run INFO, so nothing would keep a submit from filling Redis. "
            "Grant it +info.",
        )
    return out_of_memory()
