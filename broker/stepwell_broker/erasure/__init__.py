"""Erasing a user or a tenant from every store. erasing.py has the order of the work."""
