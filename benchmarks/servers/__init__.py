"""hwmon beside real servers and a real service manager."""
