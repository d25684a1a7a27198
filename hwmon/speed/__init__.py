"""Arithmetic about decode speed. Nothing here reads or writes anything."""
