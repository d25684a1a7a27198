"""The source of the Grafana dashboards. It is not installed with hwmon."""
