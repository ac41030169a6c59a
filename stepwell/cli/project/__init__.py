"""The commands that make, show and check a project."""
