"""The first step of a resume or a fork."""
