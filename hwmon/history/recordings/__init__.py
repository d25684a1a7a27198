"""Recordings: writing one from the history, and reading one for a replay."""
