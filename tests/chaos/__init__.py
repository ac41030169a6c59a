"""Mixed runs under random faults, audited against what the outside world saw. See `make chaos`."""
