"""How long each request took: by the server's totals, by polls inside it, or by its writes."""
