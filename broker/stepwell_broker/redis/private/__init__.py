"""The Redis that a project gets when none is configured."""
