"""Bringing a server back: one policy, and a driver each for a child and a systemd unit."""
