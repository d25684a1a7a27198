# A whole Prometheus configuration. To add hwmon to your own, take rule_files and the job.
global:
  evaluation_interval: 10s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # HwmonDown and HwmonNotScraped go by this name.
  - job_name: hwmon
    # `hwmon replay --prometheus` needs 15 s or less.
    scrape_interval: 10s
    static_configs:
      - targets: ["127.0.0.1:9478"]
