"""Following the master, and waiting until no failover can take back what it has."""
