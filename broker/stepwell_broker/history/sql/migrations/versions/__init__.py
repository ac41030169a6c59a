"""A file for each revision of the schema. One that was released never changes."""
