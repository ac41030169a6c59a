"""When a schedule ticks. All times are in ms."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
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
        zone = ZoneInfo(self.timezone)
        start = datetime.fromtimestamp(after / 1000, zone)
        times: Iterator[datetime]
        if self.cron.split()[-4:-3] == ["*"]:
            times = CronSim(self.cron, start)
        else:
            # An expression that names hours means those on the wall, whatever its other fields.
            times = (_first_at(at, zone) for at in CronSim(self.cron, start.replace(tzinfo=None)))
        for at in times:
            # A repeated time may have passed, and the skipped ones all fall on one instant.
            if (tick := round(at.timestamp() * 1000)) > after:
                after = tick
                yield tick


def _first_at(wall: datetime, zone: ZoneInfo) -> datetime:
    """Return when the clocks of a zone first show this time, or jump over it."""
    while wall.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).replace(tzinfo=None) != wall:
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return wall.replace(tzinfo=zone, fold=0)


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
        # Each dispatcher would read this one as its own machine's.
        ZoneInfo("" if name == "localtime" else name)
    except (ZoneInfoNotFoundError, OSError, TypeError, ValueError):
        nearest = suggest(str(name)[:_LONGEST_TEXT], available_timezones())
        cure = nearest if "Did you mean" in nearest else ' Give one such as "Europe/Paris".'
        raise invalid_input("timezone", f"there is no zone {name!r:.80}.{cure}") from None
