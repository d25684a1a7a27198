"""Watching and supervising inference servers."""
