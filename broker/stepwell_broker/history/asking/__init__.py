"""Questions that only the database can answer: searches, and reports of costs."""
