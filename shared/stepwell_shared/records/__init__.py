"""What is stored of a run and shown to users."""
