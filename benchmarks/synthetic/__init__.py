"""How often the rules are right, over many synthetic runs."""
