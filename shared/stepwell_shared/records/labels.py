"""What a producer may say of a run, and all of its tree then has."""

from typing import Literal, get_args

Priority = Literal["high", "normal", "low"]
"""Which of a tenant's waiting work starts first."""
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
