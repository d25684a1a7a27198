"""The configuration: its shape, its values, and reading it from YAML."""
