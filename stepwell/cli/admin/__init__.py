"""The commands that look after a deployment: its money, tenants, audit log and history."""
