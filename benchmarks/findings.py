"""A figure, with the target that it is held to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    bound: float
    is_floor: bool


def at_least(bound: float) -> Target:
    return Target(bound, is_floor=True)


def at_most(bound: float) -> Target:
    return Target(bound, is_floor=False)


@dataclass(frozen=True)
class Finding:
    label: str
    value: float | None
    """None where the work was too little for the clock to see."""
    unit: str
    target: Target | None = None
    detail: str = ""

    @property
    def holds(self) -> bool | None:
        if self.target is None or self.value is None:
            return None
        bound = self.target.bound
        return self.value >= bound if self.target.is_floor else self.value <= bound
