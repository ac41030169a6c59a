"""Definitions, messages, settings and the rules of a run. Nothing here uses the network."""
