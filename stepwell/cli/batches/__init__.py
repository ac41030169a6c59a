"""What commands do with many runs at once."""
