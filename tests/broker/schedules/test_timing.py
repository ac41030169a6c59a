"""When a schedule ticks, also on the two days on which the clocks change."""

from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from stepwell import StepwellError
from stepwell_broker.schedules.timing import checked_timing

ZONE = "Europe/Berlin"


def ticks(cron, after, count):
    """Each from the one before, as the dispatcher finds them."""
    now, found = round(datetime.fromisoformat(after).timestamp() * 1000), []
    timing = checked_timing(cron, None, ZONE, now)
    for _ in range(count):
        now = next(timing.ticks(now + 3, now))
        found.append(f"{datetime.fromtimestamp(now / 1000, ZoneInfo(ZONE)):%d %H:%M%z}")
    return found


def test_a_time_that_spring_skips_ticks_once_right_after_the_gap():
    found = ticks("30 2 * * *", "2027-03-27T00:00+01:00", 3)

    assert found == ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]


def test_a_time_that_autumn_repeats_ticks_once():
    found = ticks("30 2 * * *", "2027-10-30T00:00+02:00", 3)

    assert found == ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]


def test_a_schedule_that_is_resumed_in_the_repeated_hour_does_not_tick_in_the_past():
    assert ticks("30 2 * * *", "2027-10-31T02:10+01:00", 1) == ["01 02:30+0100"]


def test_an_hourly_schedule_ticks_in_every_real_hour():
    spring = ticks("0 * * * *", "2027-03-28T00:30+01:00", 3)
    autumn = ticks("0 * * * *", "2027-10-31T01:30+02:00", 3)

    assert spring == ["28 01:00+0100", "28 03:00+0200", "28 04:00+0200"]
    assert autumn == ["31 02:00+0200", "31 02:00+0100", "31 03:00+0100"]


def test_an_interval_keeps_its_phase_after_a_late_tick():
    timing = checked_timing(None, 10, "UTC", 0)

    assert list(islice(timing.ticks(after=57_001, anchor=3000), 2)) == [63_000, 73_000]
    assert next(timing.ticks(after=1000, anchor=3000)) == 3000


@pytest.mark.parametrize(
    ("cron", "every", "zone", "words"),
    [
        (None, None, "UTC", "exactly one of cron and every"),
        ("* * * * *", 5, "UTC", "exactly one of cron and every"),
        ("61 * * * *", None, "UTC", "cron: .* is not valid .*minute"),
        ("every day", None, "UTC", "cron: .* is not valid"),
        ("", None, "UTC", "cron: .* is not valid"),
        ("0 0 30 2 *", None, "UTC", "cron: '0 0 30 2 .'"),
        ("² * * * *", None, "UTC", "cron: .* is not valid"),
        (5, None, "UTC", "cron: give text"),
        (None, 0, "UTC", "every: give a number"),
        (None, True, "UTC", "every: give a number"),
        (None, float("nan"), "UTC", "every: give a number"),
        (None, 5, "Europe/Berlim", "Did you mean 'Europe/Berlin'"),
        (None, 5, "Europe", "no zone 'Europe'"),
        (None, 5, "../../etc/passwd", "no zone"),
        (None, 5, None, "no zone None"),
        (None, 5, "localtime", "no zone 'localtime'"),
    ],
)
def test_a_bad_timing_is_refused_with_its_cure(cron, every, zone, words):
    with pytest.raises(StepwellError, match=f"INVALID_INPUT: .*{words}"):
        checked_timing(cron, every, zone, 0)


@pytest.mark.parametrize(
    ("cron", "spring", "autumn"),
    [
        ("0 30 2 * * *", ["28 03:00+0200", "29 02:30+0200"], ["31 02:30+0200", "01 02:30+0100"]),
        (
            "*/30 2 * * *",
            ["28 03:00+0200", "29 02:00+0200", "29 02:30+0200"],
            ["31 02:00+0200", "31 02:30+0200", "01 02:00+0100"],
        ),
    ],
)
def test_any_expression_that_names_an_hour_follows_the_wall_clock(cron, spring, autumn):
    assert ticks(cron, "2027-03-28T00:00+01:00", len(spring)) == spring
    assert ticks(cron, "2027-10-31T00:00+02:00", len(autumn)) == autumn
