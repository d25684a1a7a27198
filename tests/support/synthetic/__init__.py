"""Made-up machines, readings and runs."""
