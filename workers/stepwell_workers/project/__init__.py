"""Finding a project's agents, and making them ready to serve."""
