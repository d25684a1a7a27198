"""Rules about what is fitted."""
