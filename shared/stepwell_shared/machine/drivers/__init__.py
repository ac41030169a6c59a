"""What picks a run's calls and takes their results. See `draft.Driver`."""
