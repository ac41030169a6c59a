"""The commands that start, follow and steer runs."""
