"""Who may start a call now, and who is woken next."""
