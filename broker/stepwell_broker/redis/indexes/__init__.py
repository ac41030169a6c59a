"""Reading sorted sets a page at a time."""
