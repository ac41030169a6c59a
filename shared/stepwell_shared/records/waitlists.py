"""What a step may have to queue for before it starts."""

from typing import Literal

from msgspec import Struct


class Account(Struct, frozen=True):
    """Money that calls draw on: a named budget, or the cost limit of the run with this id."""

    kind: Literal["budget", "run"]
    name: str


class SpentBudget(Struct, frozen=True):
    """A budget whose runs wait for a higher limit, or for its next period."""

    name: str


class RateLimit(Struct, frozen=True):
    """How many calls a provider or a tool takes, at once and in a minute.

    The calls under a model's own key are counted apart, by a digest of that key.
    """

    name: str
    key_digest: str = ""
    is_a_tool: bool = False


class Breaker(Struct, frozen=True):
    """A model's circuit breaker."""

    provider: str
    model: str
    key_digest: str = ""


Waitlist = Account | SpentBudget | RateLimit | Breaker
