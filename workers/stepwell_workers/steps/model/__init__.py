"""The step that asks a model what to do next."""
