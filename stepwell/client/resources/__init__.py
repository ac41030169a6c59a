"""What a client has as `client.runs`, `client.approvals` and so on: a module for each."""
