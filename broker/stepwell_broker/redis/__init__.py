"""Talking to Redis: connections, key names, formats and the loading of scripts."""
