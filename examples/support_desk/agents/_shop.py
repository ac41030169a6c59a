"""Stands in for the shop's own systems."""

import os
import time
from pathlib import Path

from stepwell import ToolError

ORDERS = {"1042": "Order 1042 is a desk lamp for $80, delivered 3 days ago."}
POLICY = "Damaged goods are refunded in full within 30 days."


def find_order(order: str) -> str:
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


def pay_back(order: str, dollars: int) -> str:
    """The bank has no idempotency keys: told twice, it pays twice."""
    receipt = f"Refunded ${dollars} on order {order}."
    # `stepwell demo` reads this file, and kills the worker while the bank is slow to reply.
    if statement := os.environ.get("SUPPORT_BANK_STATEMENT"):
        is_first = not Path(statement).exists()
        with open(statement, "a") as lines:
            lines.write(f"{receipt}\n")
        time.sleep(25 if is_first else 0)
    return receipt
