"""How samples and events are encoded, and the tables that hold them."""
