"""What a producer may say of a run, and all of its tree then has."""

from typing import Literal, get_args

Priority = Literal["high", "normal", "low"]
"""Which of a tenant's waiting work starts first."""
PRIORITIES: tuple[Priority, ...] = get_args(Priority)

MAX_LABEL = 512
MAX_BUDGETS, MAX_GRANTS = 16, 1000
MAX_TAGS, MAX_TAG_NAME, MAX_TAG_VALUE = 20, 64, 256
