"""The types and names that every other part shares."""
