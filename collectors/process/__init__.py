"""What a server's processes do, where their memory lies, and what limits them."""
