"""A worker's hold on a step, from its claim to its last commit."""
