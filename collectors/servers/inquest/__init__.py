"""Finding out why a server's process has ended."""
