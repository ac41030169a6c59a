"""The routes of runs, of their files, and of batches of them."""
