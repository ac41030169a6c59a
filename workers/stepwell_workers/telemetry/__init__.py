"""Logs and traces, and keeping secrets out of both."""
