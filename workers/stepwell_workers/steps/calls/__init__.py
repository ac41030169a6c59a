"""The steps that carry out a call: to a tool, or to another agent."""
