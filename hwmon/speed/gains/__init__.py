"""What would raise a server's speed, and by how much."""
