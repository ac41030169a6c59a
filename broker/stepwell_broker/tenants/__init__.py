"""Tenants: their entries, and the totals of their runs."""
