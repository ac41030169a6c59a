"""Runs that are submitted at set times. The dispatcher fires their ticks."""
