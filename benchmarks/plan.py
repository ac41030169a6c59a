"""What a benchmark measures, and at which sizes."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.contender import TITLES

COMPARISONS = ("throughput", "latency", "pipeline", "crowd")
GROWTH = (
    "scaling",
    "stored",
    "waiting",
    "parked",
    "notified",
    "sleeps",
    "workflows",
    "queued",
    "overtaking",
    "weights",
    "tenants",
    "writes",
    "long_run",
    "capacity",
    "history",
    "startup",
)


@dataclass(frozen=True)
class Plan:
    contenders: tuple[str, ...] = tuple(TITLES)
    measures: tuple[str, ...] = COMPARISONS + GROWTH
    rounds: int = 3
    scale: float = 1
    slots: int | None = None
    profile: Path | None = None

    def sized(self, full_size: int) -> int:
        return max(2, round(full_size * self.scale))
