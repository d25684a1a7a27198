"""What is fitted. The one subject that the other collectors may import."""
