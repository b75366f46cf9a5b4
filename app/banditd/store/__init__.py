"""Logs, decision indexes, snapshots and leases, in SQLite or Redis."""
