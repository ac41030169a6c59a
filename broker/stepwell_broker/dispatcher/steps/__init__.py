"""The jobs that get a step going again, after a dead worker, a lost message, a delay or a wait."""
