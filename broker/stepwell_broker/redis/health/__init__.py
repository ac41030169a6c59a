"""Whether a Redis is fit for work: its settings, its user's rights and its memory."""
