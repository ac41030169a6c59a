"""Money is a whole number of micros: millionths of a US dollar."""

from decimal import Context, Decimal, InvalidOperation

from stepwell_shared.errors import invalid_config

MICROS_PER_DOLLAR = 1_000_000
# Redis scripts count in doubles, which are exact far past sums of this size.
MAX_MICROS = 10**15
# Not the thread's own context, whose precision the application may have lowered.
_EXACT = Context(prec=28, traps=[InvalidOperation])
_MICRO = Decimal("0.000001")


def usd(dollars: int | float | str | Decimal) -> int:
    """Convert dollars to micros: `usd("0.50") == 500_000`."""
    place = f"usd({dollars!r:.80})"
    try:
        amount = Decimal(str(dollars), _EXACT)
    except InvalidOperation:
        raise invalid_config(place, 'give a number of dollars, such as 5 or "0.50".') from None
    if not amount.is_finite() or not 0 <= amount <= MAX_MICROS // MICROS_PER_DOLLAR:
        raise invalid_config(place, "give an amount from 0 to a billion dollars.")
    if amount != amount.quantize(_MICRO, context=_EXACT):
        raise invalid_config(place, "the smallest amount is $0.000001. Round to six decimals.")
    return int(_EXACT.multiply(amount, MICROS_PER_DOLLAR))


def check_micros(place: str, value: object) -> None:
    if type(value) is not int or not 0 <= value <= MAX_MICROS:
        raise invalid_config(
            place,
            f"{value!r:.80} is not a whole number of micros from 0 to 10**15. "
            'Write dollars as usd("0.50").',
        )


def format_usd(micros: int) -> str:
    """Show micros as dollars, with cents and as many more digits as they need."""
    whole, fraction = divmod(micros, MICROS_PER_DOLLAR)
    return f"${whole:,}.{f'{fraction:06}'.rstrip('0'):0<2}"
