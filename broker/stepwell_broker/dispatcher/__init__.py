"""The work that falls due with time. Each job is one module."""
