"""Addresses, and HTTP requests with limits on time and size."""
