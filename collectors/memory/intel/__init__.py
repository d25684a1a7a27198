"""What Intel's memory controllers expose, generation by generation."""
