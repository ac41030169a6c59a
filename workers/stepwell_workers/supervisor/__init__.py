"""The worker's parent process, which watches it from outside its GIL and replaces it."""
