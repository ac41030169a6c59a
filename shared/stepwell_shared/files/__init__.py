"""Files as users handle them, and how their types are told."""
