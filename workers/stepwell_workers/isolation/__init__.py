"""Tool calls in child processes, which can crash or be killed without harm to their worker."""
