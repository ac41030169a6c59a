"""The peers. Only `remote` runs in the project's environment; the rest run in their own."""
