"""Telling workers of steps, through Celery. A message is only a hint."""
