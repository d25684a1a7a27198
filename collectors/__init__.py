"""The sources, the Host they read through, and the sample types. Imports nothing else of hwmon."""
