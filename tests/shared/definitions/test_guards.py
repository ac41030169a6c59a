"""The two built-in guards, and the checks on guards and hooks as they are defined."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from stepwell import (
    Allow,
    Block,
    Context,
    Hooks,
    Rewrite,
    StepwellError,
    blocklist,
    redact_personal_data,
)
from tests.support.agents import agent


class Customer(BaseModel):
    name: str
    contacts: list[str]
    orders: int


def redacted(value):
    verdict = redact_personal_data(value, Context())
    return verdict.value if isinstance(verdict, Rewrite) else value


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Write to first.last+tag@mail.example.co.uk.", "Write to [email]."),
        ("<jörg@bücher.example>", "<[email]>"),
        ("?to=a@example.com%2Cb@example.org%2Cc@example.net", "?to=[email]"),
        ("a@example.com,b@example.org", "[email],[email]"),
        ("+44 20 7946 0958 or +14155550100", "[phone] or [phone]"),
        ("(415) 555-0100, 415.555.0100", "[phone], [phone]"),
        ("4111111111111111 and 4111-1111-1111-1111", "[card] and [card]"),
        ("3782 822463 10005", "[card]"),
        ("since 2024 4111 1111 1111 1111 123", "since 2024 [card] 123"),
        ("SSN 078-05-1120", "SSN [ssn]"),
        ("DE89 3704 0044 0532 0130 00, GB82WEST12345698765432", "[iban], [iban]"),
    ],
)
def test_personal_data_is_replaced_and_its_surroundings_kept(text, left):
    assert redacted(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "order 4111111111111112 for $1,234.56",
        "at 1700000000004 ms",
        "2030-01-02T10:20:30Z",
        "123e4567-e89b-12d3-a456-426614174000",
        "npm i react@18.2.0, then ask @team",
    ],
)
def test_what_only_resembles_personal_data_is_left_alone(text):
    assert redact_personal_data(text, Context()) == Allow()


@pytest.mark.parametrize(
    "value",
    [
        "Ada Lovelace, 12 St James's Square, born 1815-12-10, from 192.0.2.1",
        "ada at example dot com",
        "4155550100 or 020 7946 0958",
        "078051120",
        "4111.1111.1111.1111",
        "de89 3704 0044 0532 0130 00",
        {"card": 4111111111111111},
    ],
)
def test_the_docs_are_right_about_what_redaction_misses(value):
    assert redacted(value) == value


def test_redaction_reaches_into_typed_values():
    customer = Customer(name="Ada", contacts=["ada@example.com", "none"], orders=3)
    assert redacted(customer) == {"name": "Ada", "contacts": ["[email]", "none"], "orders": 3}


def test_entries_whose_keys_are_redacted_are_all_kept():
    by_address = {"a@example.com": 1, "b@example.com": 2, "c@example.com": 3}
    assert redacted(by_address) == {"[email]": 1, "[email] 2": 2, "[email] 3": 3}


@given(st.text("ab1@.+%-_ ,(", max_size=30), st.text("ab1@.+%-_ ,(", max_size=30))
def test_no_neighbouring_text_keeps_an_address_from_being_redacted(before, after):
    assert "ada@example.com" not in redacted(f"{before}ada@example.com{after}")


@pytest.mark.parametrize("unit", ["a", "a@", "a@b.", "a@b.cc.", "4", "2024 ", "+1 ", "AB12 "])
def test_a_megabyte_of_near_misses_does_not_stall_redaction(unit):
    # Quadratic time would take hours here, and end in the suite's timeout.
    text = unit * (2**20 // len(unit))
    assert redacted(f"{text} ada@example.com").endswith(" [email]")


@pytest.mark.parametrize(
    "value",
    [
        "about Project Nightjar.",
        "PROJECT\n  NIGHTJAR",
        "project night\N{ZERO WIDTH SPACE}jar",
        "\N{FULLWIDTH LATIN SMALL LETTER P}roject nightjars",
        {"notes": [{"project nightjar": 1}]},
        Customer(name="project nightjar", contacts=[], orders=0),
    ],
)
def test_a_blocklist_finds_a_term_however_it_is_typed_and_does_not_repeat_it(value):
    verdict = blocklist(["other", "Project Nightjar"])(value, Context())
    assert verdict == Block("it holds term 2 of the blocklist")


def test_a_blocklist_reads_numbers_as_a_model_would():
    assert isinstance(blocklist(["4242"])({"account": 4242}, Context()), Block)


@pytest.mark.parametrize("value", ["a project", ["project", "nightjar"], None, "proXect nightjar"])
def test_a_blocklist_allows_the_rest(value):
    assert blocklist(["project nightjar", "none", "p.oxect"])(value, Context()) == Allow()


@pytest.mark.parametrize("terms", ["word", [], [" "], ["\N{ZERO WIDTH SPACE}"], [5], None])
def test_a_blocklist_that_would_block_all_or_nothing_is_refused(terms):
    with pytest.raises(StepwellError, match="INVALID_CONFIG: blocklist"):
        blocklist(terms)


@pytest.mark.parametrize("setting", ["input_guards", "output_guards"])
@pytest.mark.parametrize("guards", [[blocklist], [lambda value: Allow()], ["x"], redacted])
def test_what_cannot_be_called_as_a_guard_is_refused_with_its_setting(setting, guards):
    with pytest.raises(StepwellError, match=f"agent 'mine': {setting}"):
        agent("mine", **{setting: guards})


def test_what_cannot_be_called_as_a_hook_is_refused_with_its_name():
    with pytest.raises(StepwellError, match=r"Hooks\.on_finish.*\(event, ctx\)"):
        Hooks(on_finish=lambda event: None)


def test_a_guarded_agent_cannot_stream_without_naming_the_streams_guards():
    with pytest.raises(StepwellError, match="guards"):
        agent("mine", output_guards=[redact_personal_data], stream=True)
