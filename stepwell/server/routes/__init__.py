"""One module for each kind of thing that the API serves. Docstrings go into its document."""
