"""What all workers together may ask of a provider: rate limits and circuit breakers."""
