"""Budgets and cost limits. Each paid call is reserved first, and settled afterwards."""
