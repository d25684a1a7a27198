"""Rules about the processors, and a server's share of them."""
