"""Loads the memory while watching the DIMMs, to see whether their cooling holds."""
