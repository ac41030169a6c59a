"""What the fleet knows of itself: its agents, its workers and its counters."""
