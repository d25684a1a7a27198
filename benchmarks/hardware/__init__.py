"""What needs a real GPU or real memory to measure."""
