"""Deleting trees from SQL, with what Redis still holds for them."""
