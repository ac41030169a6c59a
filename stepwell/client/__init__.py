"""What producers and operators call. Its public names are exported by `stepwell`."""
