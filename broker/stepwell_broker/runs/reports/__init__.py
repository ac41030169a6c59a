"""Runs, their steps and their calls, as people read them."""
