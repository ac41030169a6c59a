"""The worker process: its Celery tasks, its background threads and its shutdown."""
