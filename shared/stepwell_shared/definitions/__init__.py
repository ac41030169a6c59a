"""What users declare: agents, tools, models, guards, hooks and limits."""
