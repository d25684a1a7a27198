"""Graphics cards, of any vendor, in one set of series."""
