"""Ways of showing a verdict, and of passing it on."""
