"""The steps of a workflow itself. Its calls are steps like any other."""
