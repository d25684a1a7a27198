"""Real programs to test against, and models for them."""
