"""What the rules about DIMM heat rest on: levels, forecasts, counters and thresholds."""
