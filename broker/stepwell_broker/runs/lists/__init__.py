"""Finding runs: by status, by label, by time and by the start of their id."""
