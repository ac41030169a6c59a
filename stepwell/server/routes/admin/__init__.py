"""The routes that look after a deployment: its money, tenants and audit log."""
