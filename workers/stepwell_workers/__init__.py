"""What a worker does with a step: model calls, tool calls, guards and hooks."""
