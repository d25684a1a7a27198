"""Whether decode is slow, and what accounts for it."""
