apiVersion: 1
providers:
  - name: lockyard
    type: file
    options:
      path: /etc/grafana/dashboards
