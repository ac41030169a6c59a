"""The audit log. An act is noted in Redis by the script that does it, and then copied to SQL."""
