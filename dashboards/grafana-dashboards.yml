# For /etc/grafana/provisioning/dashboards/. Put machine.json and fleet.json in the path below.
apiVersion: 1
providers:
  - name: hwmon
    folder: hwmon
    type: file
    options:
      path: /var/lib/grafana/dashboards/hwmon
