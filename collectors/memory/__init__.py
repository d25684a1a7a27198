"""DIMM temperatures, the memory controllers' counters, errors and latency."""
