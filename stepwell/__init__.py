"""Run LLM agents as durable steps on Celery and Redis."""
