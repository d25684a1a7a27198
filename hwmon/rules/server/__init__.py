"""Rules about a server's own state and work."""
