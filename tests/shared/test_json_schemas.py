"""Checking a value where only its schema is at hand."""

from stepwell_shared.json_schemas import misfit


def test_a_pattern_that_backtracks_holds_up_nobody():
    words = {"type": "string", "pattern": r"^([a-zA-Z0-9]+\s?)*$"}

    assert "does not match" in misfit(words, "Please send it to the other address instead!" * 9)
    assert misfit(words, "Two words") is None
