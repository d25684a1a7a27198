"""The processors' clocks, heat and power, and machine-wide pressure."""
