"""Budgets that belong to one test."""

import secrets


def new_budget(fleet, limit, period=None):
    """Return the name of a new budget."""
    return fleet.client.budgets.set(f"team-{secrets.token_hex(4)}", limit, period).name


def balance(fleet, name):
    """What is spent, and what is reserved."""
    budget = fleet.client.budgets.get(name)
    return budget.spent_micros, budget.reserved_micros
