"""HTTP/1.1 to a provider, over the sockets of `httpcore2` and with the parser of `httptools`."""
