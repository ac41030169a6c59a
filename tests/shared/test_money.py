"""Amounts of money, and the settings that take one."""

from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import Context, Limits, Model, StepwellError, define_tool, usd
from stepwell.testing import scripted_model
from stepwell_shared.money import MAX_MICROS, format_usd
from stepwell_shared.settings import load_settings
from tests.support.agents import agent


@pytest.mark.parametrize(
    ("dollars", "micros"),
    [
        (5, 5_000_000),
        ("0.50", 500_000),
        (0, 0),
        (1.005, 1_005_000),
        (1e-6, 1),
        (Decimal("12.3456780"), 12_345_678),
        (10**9, MAX_MICROS),
    ],
)
def test_dollars_convert_exactly(dollars, micros):
    assert usd(dollars) == micros
    assert type(usd(dollars)) is int


@pytest.mark.parametrize(
    ("dollars", "cure"),
    [
        (-1, "from 0"),
        (10**9 + 1, "a billion"),
        (float("nan"), "from 0"),
        ("sNaN", "from 0"),
        ("inf", "from 0"),
        ("1e999999999", "a billion"),
        ("0.0000001", "six decimals"),
        ("1e-999999999", "six decimals"),
        (0.1 + 0.2, "six decimals"),
        ("$5", "a number"),
        ("", "a number"),
        (None, "a number"),
        (True, "a number"),
        pytest.param("five" * 10_000, "a number", id="long"),
    ],
)
def test_what_is_not_an_amount_is_refused_and_never_rounded(dollars, cure):
    with pytest.raises(StepwellError, match=cure) as raised:
        usd(dollars)
    assert raised.value.code == "INVALID_CONFIG"
    assert len(raised.value.message) < 200


def test_an_applications_own_decimal_precision_changes_no_amount():
    with localcontext(prec=3):
        assert usd("1234.567891") == 1_234_567_891


@pytest.mark.parametrize(
    ("micros", "shown"),
    [(0, "$0.00"), (500_000, "$0.50"), (54_399, "$0.054399"), (1_234_000_000, "$1,234.00")],
)
def test_an_amount_is_shown_with_cents_and_every_digit_that_it_needs(micros, shown):
    assert format_usd(micros) == shown


@given(st.integers(0, MAX_MICROS))
def test_showing_an_amount_loses_nothing(micros):
    assert usd(format_usd(micros).removeprefix("$").replace(",", "")) == micros


def _tool(amount):
    define_tool(lambda: "", name="search", description="Search.", max_call_cost_micros=amount)


def _adapter(amount):
    agent("mine", model=scripted_model(["hi"], max_call_cost_micros=amount))


@pytest.mark.parametrize("amount", [-1, 0.5, 5.0, "5", True, float("nan"), MAX_MICROS + 1])
@pytest.mark.parametrize(
    ("setting", "give"),
    [
        ("Limits.max_cost_micros", lambda amount: Limits(max_cost_micros=amount)),
        ("'m': max_call_cost_micros", lambda n: Model("m", auth="a", max_call_cost_micros=n)),
        ("'search': max_call_cost_micros", _tool),
        ("model: max_call_cost_micros", _adapter),
        ("report_cost", Context().report_cost),
    ],
)
def test_every_setting_for_money_takes_whole_micros_only(setting, give, amount):
    with pytest.raises(StepwellError, match=f"{setting}.*usd"):
        give(amount)


@pytest.mark.parametrize("written", ["-1", "0.5", '"0.5"', '"five"'])
def test_a_bad_amount_in_the_project_file_is_named(tmp_path, written):
    (tmp_path / "stepwell.toml").write_text(f"[limits]\nmax_cost_micros = {written}\n")
    with pytest.raises(StepwellError, match=r"stepwell\.toml, line 2: limits: max_cost_micros"):
        load_settings(tmp_path)
