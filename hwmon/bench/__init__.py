"""Load that the owner asks for: measuring the memory, and testing its cooling."""
