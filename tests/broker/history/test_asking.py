"""Searches and reports of costs, over runs that are live, finished and moved."""

import asyncio
import csv
import io
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import combinations
from types import SimpleNamespace

import pytest

from stepwell import AsyncClient, Usage
from stepwell_broker.history.asking import costs, search
from stepwell_broker.history.state import read_backlog
from stepwell_broker.runs.lists import listing
from stepwell_shared.records.costs import GROUPS
from tests.broker.history.test_moved_runs import (  # noqa: F401
    ODD,
    SETTINGS,
    cancelled_in_its_child,
    clerk,
    delegate,
    junior,
    refusal,
)
from tests.cli import shell
from tests.support.agents import call, plan

FORMULA = '=HYPERLINK("x");=1\n\x1b[2J'
GOLD = {"plan": "gold", ODD: ODD}
MS = timedelta(milliseconds=1)


@pytest.fixture(scope="module")
def made(history):
    """In the order of their creation. Every other one has moved."""
    runs = SimpleNamespace(
        lamp=history.run("junior", "My LAMP\ncame broken; Größe 5", tags=GOLD, tenant="acme"),
        paid=history.run("clerk", plan(delegate(call("pay"))), tenant=FORMULA, user_id=ODD),
        first=history.run("junior", "A lamp, or not?", session_id=ODD, tags={"plan": "free"}),
        second=history.run("junior", "And a desk", session_id=ODD, tags=GOLD, batch="may"),
        cancelled=cancelled_in_its_child(history, tags=GOLD, tenant="acme", user_id="bo"),
        also=cancelled_in_its_child(history),
    )
    history.move(runs.lamp, runs.first, runs.cancelled)
    return runs


def found(history, **filters):
    """The same whatever the size of a page."""
    runs, paged, cursor = history.client.runs, [], None
    while (page := runs.list(**filters).page(cursor, 1)).next:
        paged, cursor = [*paged, *page.items], page.next
    assert [*paged, *page.items] == [*runs.list(**filters)]
    return [run.id for run in (*paged, *page.items)]


def tree(run):
    return [*(child.id for child in run.inspect().children), run.id]


def test_each_filter_finds_runs_wherever_they_are(history, made, monkeypatch):
    monkeypatch.setattr(listing, "MOST_LOOKED_AT", 1)
    monkeypatch.setattr(listing, "_SIFTED_AT_ONCE", 1)
    gold = [*tree(made.cancelled), made.second.id, made.lamp.id]
    assert found(history, tags=GOLD) == found(history, tags={"plan": "gold"}) == gold
    assert found(history, tags=GOLD, tenant="acme", status="succeeded") == [made.lamp.id]
    assert found(history, tags={"plan": "free", ODD: ODD}) == []
    assert found(history, session_id=ODD) == [made.second.id, made.first.id]
    assert found(history, error_code="CANCELLED") == [*tree(made.also), *tree(made.cancelled)]
    assert found(history, error_code="TIMEOUT") == []
    everything = [*history.client.runs.list()]
    for at in (one.created_at + nudge for one in everything for nudge in (0 * MS, MS / 2)):
        there = at.astimezone(timezone(timedelta(hours=-7)))
        assert found(history, since=there) == [r.id for r in everything if r.created_at >= at]
        assert found(history, until=there) == [r.id for r in everything if r.created_at < at]
    assert len(found(history, since=date.min, until=date.max)) == len(everything)


@pytest.mark.parametrize("newest_tried", [1, 100])
def test_a_search_needs_every_word_and_obeys_none(history, made, monkeypatch, newest_tried):
    monkeypatch.setattr(search, "_NEWEST_TRIED", newest_tried)
    assert found(history, text="Lamp") == [made.first.id, made.lamp.id]
    assert found(history, text="GRÖSSE came") == [made.lamp.id]
    assert found(history, text="lamp", tenant="acme", tags=GOLD) == [made.lamp.id]
    assert found(history, text="lamp OR NOT") == [made.first.id]
    assert found(history, text="paid", agent="junior", status="succeeded") == tree(made.paid)[:1]
    for text in ("lam*", "lam:*", "lamp | desk", "words: lamp", "'); DROP TABLE x; --", ODD):
        assert found(history, text=text) == []


def test_every_grouping_adds_up_to_the_outcomes(history, made):
    report, outcomes = history.client.costs.report, [one.result() for one in vars(made).values()]
    cost = sum(one.cost_micros for one in outcomes)
    usage = sum((one.usage for one in outcomes), Usage())
    for by in [(), *combinations((*GROUPS, "tag:plan"), 2), (*GROUPS, f"tag:{ODD}")]:
        rows = report(by)
        assert sum(row.cost_micros for row in rows) == cost == 367, by
        assert sum((row.usage for row in rows), Usage()) == usage, by
        assert {"model", "tool"} & {*by} or sum(row.runs for row in rows) == 9, by


def test_rows_have_their_labels_and_count_each_run_once(history, made):
    def rows(by, **filters):
        listed = history.client.costs.report([by], **filters)
        return [(row.tags or getattr(row, by), row.cost_micros, row.runs) for row in listed]

    assert rows("tenant") == [(None, 122, 4), (FORMULA, 126, 2), ("acme", 119, 3)]
    assert rows("model") == [(None, 300, 3), ("large", 40, 3), ("small", 27, 6)]
    assert rows("tool", user_id=ODD) == [(None, 26, 2), ("pay", 100, 1)]
    assert rows("agent", model="small") == [("junior", 27, 6)]
    assert rows("model", tool="pay") == [(None, 300, 3)]
    assert rows("user", tags=GOLD) == [(None, 6, 2), ("bo", 116, 2)]
    assert rows("tag:plan", batch="may") == [({"plan": "gold"}, 3, 1)]
    assert rows("tag:plan", tenant=FORMULA) == [({"plan": None}, 126, 2)]
    awaited = AsyncClient.from_client(history.client).costs.report(["day"], tenant="acme")
    assert asyncio.run(awaited)[0].day == [*made.lamp.events()][-1].at.date()


def test_a_span_cuts_at_the_millisecond_whether_or_not_it_has_whole_days(history, made):
    def spent(**span):
        by_days, by_runs = (history.client.costs.report(by, **span) for by in ([], ["user"]))
        assert by_days[0].cost_micros == sum(row.cost_micros for row in by_runs)
        return by_days[0].cost_micros

    ended, week = [*made.lamp.events()][-1].at, timedelta(days=7)
    assert [spent(since=ended - week, until=ended + nudge) for nudge in (0 * MS, MS)] == [0, 3]
    assert [spent(since=ended + nudge, until=ended + week) for nudge in (0 * MS, MS)] == [367, 364]
    assert spent(since=ended, until=ended + MS) == 3
    assert (spent(since=ended.date()), spent(until=ended.date())) == (367, 0)
    assert spent(since=date.min, until=datetime.max.replace(tzinfo=UTC)) == 367


def test_the_commands_search_and_keep_users_text_as_text(history, made):
    def typed(*words, how=shell.stepwell):
        return how(history.fleet.folder, *words, env={"STEPWELL_HISTORY_URL": history.url})

    printed = typed("costs", "--by", "tenant", "--by", "tag:plan", "--csv").stdout
    rows = [
        (r["tenant"], r["tag:plan"], r["cost_usd"]) for r in csv.DictReader(io.StringIO(printed))
    ]
    assert rows[-2:] == [
        ('\'=HYPERLINK("x");=1\\n\\x1b[2J', "", "0.000126"),
        ("acme", "gold", "0.000119"),
    ]
    table = typed("costs", "--by", "tenant", "--since", "2020-01-01").stdout
    assert "\x1b" not in table and table.split()[-1] == "$0.000367"
    assert typed("costs", "--until", "2020-01-01T09:00Z", how=shell.as_json) == []
    asked = ("runs", "list", "--text", "lamp", "--tag", "plan=gold", "--since", "2020-01-01")
    assert [one["id"] for one in typed(*asked, how=shell.as_json)] == [made.lamp.id]
    assert "is not a time" in typed("costs", "--since", "May", how=shell.refusal)


def test_without_a_history_all_but_text_and_costs_work(history, made):
    client = history.fleet.client
    assert [one.id for one in client.runs.list(tags=GOLD, session_id=ODD)] == [made.second.id]
    for act in (lambda: [*client.runs.list(text="lamp")], client.costs.report):
        assert "Add history_url" in refusal(act).message


def test_bad_questions_are_refused_with_their_cure(history, made, monkeypatch):
    runs, report = history.client.runs.list, history.client.costs.report
    monkeypatch.setattr(costs, "MOST_ROWS", 2)
    for act, words in [
        (lambda: runs(text="*?"), "at least one word"),
        (lambda: runs(error_code="timeout"), "Did you mean 'TIMEOUT'"),
        (lambda: runs(since=datetime(2027, 1, 1)), "has a time zone"),
        (lambda: runs(tags=["plan"]), "give a dict"),
        (lambda: report(since=date(2027, 1, 2), until=date(2027, 1, 1)), "Swap them"),
        (lambda: report("tenant"), "give a list"),
        (lambda: report(["tenants"]), "Did you mean 'tenant'"),
        (lambda: report(["tag"]), "tag:plan"),
        (lambda: report(["tenant"]), "over 2 rows"),
    ]:
        assert words in refusal(act).message


def test_a_live_run_is_found_by_its_labels_and_counts_as_soon_as_it_has_ended(history, made):
    run = history.client.submit("junior", plan(call("refund", amount=1)), tags={"new": "yes"})
    history.fleet.approvals(run)
    assert found(history, tags={"new": "yes"}, since=date(2020, 1, 1)) == [run.id]
    run.cancel()
    history.retired(run)
    assert found(history, text="refund", tags={"new": "yes"}) == [run.id]
    assert history.client.costs.report(tags={"new": "yes"})[0].cost_micros == 3
    assert read_backlog(history.store).trees == 1
    history.copy()
    assert history.client.costs.report(tags={"new": "yes"})[0].cost_micros == 3
