"""Copying finished trees from Redis to SQL."""
