"""Waiting for what a run does next, in any number of threads and event loops."""
