"""Doing a step. A worker only reports facts; the machine works out what follows from them."""
