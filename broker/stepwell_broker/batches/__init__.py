"""Batches: runs under one name, counted, cancelled and resumed together."""
