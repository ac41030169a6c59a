"""Agents that code drives: `define_workflow`, and the `Flow` that such code is given."""
