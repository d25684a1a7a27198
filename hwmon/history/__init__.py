"""Samples over time: in memory, on disk, and as recordings."""
