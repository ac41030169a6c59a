"""Paging both ways through a filtered index."""

import pytest

from stepwell import StepwellError
from stepwell_broker.redis.indexes.searches import MOST_LOOKED_AT, search_index
from tests.support.keyspace import Scores


def pager(space, count, passes, first="oldest"):
    space.seed({"index": Scores({str(number): number for number in range(1, count + 1)})})
    slices = []

    def pick(members):
        slices.append(len(members))
        return {member: int(member) for member in members if passes(int(member))}

    def read(cursor, limit=4):
        return search_index(space.store, space.key("index"), first, cursor, limit, pick)

    return read, slices


@pytest.mark.parametrize("first", ["oldest", "newest"])
@pytest.mark.parametrize("every", [1, 30])
def test_the_pages_back_are_the_pages_forward(space, first, every):
    read, _ = pager(space, 10 * every, lambda number: number % every == 0, first)
    pages = [read(None)]
    while pages[-1].next:
        pages.append(read(pages[-1].next))
    wanted = sorted(range(every, 10 * every + 1, every), reverse=first == "newest")
    assert [page.items for page in pages] == [wanted[:4], wanted[4:8], wanted[8:]]
    middle = read(pages[2].previous)
    start = read(middle.previous)
    assert (middle.items, start.items) == (wanted[4:8], wanted[:4])
    assert pages[0].previous is start.previous is None
    assert read(middle.next).items == wanted[8:]


def test_a_last_page_that_was_emptied_leads_back(space):
    gone = set()
    read, _ = pager(space, 6, lambda number: number not in gone)
    cursor = read(None).next
    gone |= {5, 6}
    emptied = read(cursor)
    assert (emptied.items, emptied.next) == ([], None)
    before = read(emptied.previous)
    assert (before.items, before.next) == ([1, 2, 3, 4], None)


def test_a_rare_match_is_reached_in_bounded_pages_of_small_slices(space):
    last = 2 * MOST_LOOKED_AT
    read, slices = pager(space, last, lambda number: number == last)
    page = read(None)
    assert page.items == [] and max(slices) <= 100 and sum(slices) <= MOST_LOOKED_AT + 100
    assert read(page.next).items == [last]


@pytest.mark.parametrize("cursor", ["", "b", "bb1", "-1", "1b", "(1"])
def test_a_made_up_cursor_is_refused(space, cursor):
    with pytest.raises(StepwellError, match=r"INVALID_INPUT.*cursor"):
        pager(space, 1, bool)[0](cursor)
