apiVersion: 1
providers:
  - name: postroom
    type: file
    options: {path: /etc/grafana/dashboards}
