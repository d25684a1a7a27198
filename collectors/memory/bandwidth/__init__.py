"""What `hwmon bench` measured, and whether a load test is running now."""
