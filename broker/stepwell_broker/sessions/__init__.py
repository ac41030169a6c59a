"""Where sessions' messages are kept. Their turns queue in Redis, whichever store it is."""
