"""Reading runs: their state, events and reports."""
