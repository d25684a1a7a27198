"""Rules about graphics cards, and a server's use of them."""
