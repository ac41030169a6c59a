"""Named points between a step's writes, at which the fault tests end a worker."""

from collections.abc import Callable

# Called with the point's name and what is at hand there. Empty, outside those tests.
observers: list[Callable[[str, object], None]] = []


def fault_point(name: str, subject: object) -> None:
    for observer in observers:
        observer(name, subject)
