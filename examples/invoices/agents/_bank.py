"""Stands in for the bank. It has no idempotency keys: told twice, it pays twice."""

from pathlib import Path

LOG = Path(__file__).parents[1] / "bank.log"
# Its bank turns the first transfer away.
UNLUCKY = "Cedar Power"


def transfer(vendor: str, cents: int) -> bool:
    is_refused = vendor == UNLUCKY and not (LOG.exists() and UNLUCKY in LOG.read_text())
    with LOG.open("a") as log:
        log.write(f"{'refused' if is_refused else 'paid'} {vendor} ${cents / 100:,.2f}\n")
    return not is_refused
