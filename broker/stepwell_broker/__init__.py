"""Everything that lives in Redis, and the dispatcher that feeds Celery from it."""
