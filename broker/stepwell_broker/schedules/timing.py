"""When a schedule ticks. All times are in ms."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.errors import invalid_input, suggest

SHORTEST_INTERVAL = 0.1
_LONGEST_TEXT = 200


class Timing(Struct, frozen=True):
    cron: str | None
    every: float | None
    timezone: str

    def ticks(self, after: int, anchor: int) -> Iterator[int]:
        """Yield the ticks that are later than `after`. Those of `every` count from `anchor`."""
        if self.every is not None:
            interval = round(self.every * 1000)
            tick = after + interval - (after - anchor) % interval
            while True:
                yield tick
                tick += interval
        assert self.cron is not None
        for at in CronSim(self.cron, datetime.fromtimestamp(after / 1000, ZoneInfo(self.timezone))):
            # In the hour that the clocks repeat, the next time on the wall may have passed.
            if (tick := round(at.timestamp() * 1000)) > after:
                yield tick


def checked_timing(cron: Any, every: Any, timezone: Any, now: int) -> Timing:
    if (cron is None) == (every is None):
        raise invalid_input("schedule", "give exactly one of cron and every.")
    _check_zone(timezone)
    if every is not None:
        if type(every) not in (int, float) or not SHORTEST_INTERVAL <= every <= MAX_SECONDS:
            cure = f"give a number of seconds from {SHORTEST_INTERVAL} to 100 years"
            raise invalid_input("every", f"{cure}, not {every!r:.80}.")
        return Timing(None, float(every), timezone)
    cure = 'Give minute, hour, day, month and weekday, such as "30 9 * * mon-fri".'
    if not isinstance(cron, str) or len(cron) > _LONGEST_TEXT:
        raise invalid_input("cron", f"give text of up to {_LONGEST_TEXT} characters. {cure}")
    timing = Timing(" ".join(cron.split()), None, timezone)
    try:
        next(timing.ticks(now, now))
    except (CronSimError, ValueError) as error:
        raise invalid_input("cron", f"{cron!r} is not valid ({error}). {cure}") from None
    except StopIteration:
        raise invalid_input("cron", f"{cron!r} names no time that will come. {cure}") from None
    return timing


def _check_zone(name: Any) -> None:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, TypeError, ValueError):
        nearest = suggest(str(name)[:_LONGEST_TEXT], available_timezones())
        cure = nearest if "Did you mean" in nearest else ' Give one such as "Europe/Paris".'
        raise invalid_input("timezone", f"there is no zone {name!r:.80}.{cure}") from None
