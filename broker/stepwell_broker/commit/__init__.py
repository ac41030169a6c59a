"""Changing a run: one transition of the machine, written as one batch or not at all."""
