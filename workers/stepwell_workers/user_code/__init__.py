"""Running users' functions, which may be sync or async and may never return."""
