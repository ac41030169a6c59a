"""What `doctor` asks of Redis."""
