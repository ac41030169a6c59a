"""The API's replies. They are spelt out here, so that a change inside the engine can't alter them.

Each is filled from the client's object of the same name, and always has all of its fields.
"""
