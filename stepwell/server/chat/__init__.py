"""Chat front ends. A thread is a session, and a reply is its run, seen through the caller's view.

A protocol's module reads a request as a `Post`, and writes the reply's parts as its own events.
"""
