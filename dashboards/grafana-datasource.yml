# For /etc/grafana/provisioning/datasources/. Leave it out if Grafana has your Prometheus already.
apiVersion: 1
datasources:
  - name: Prometheus (hwmon)
    uid: hwmon-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # The scrape interval, from which Grafana works out $__rate_interval.
      timeInterval: 10s
