"""Who is asking, what exists for them, and how much of it they are shown."""
