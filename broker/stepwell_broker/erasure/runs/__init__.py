"""Erasing trees of runs: ending them, learning what else is theirs, and deleting them."""
