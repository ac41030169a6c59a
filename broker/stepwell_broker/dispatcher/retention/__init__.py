"""The jobs that move or delete what has had its time in Redis."""
