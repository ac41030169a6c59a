"""Reading a user's function: its name, its docstring and its parameters."""
