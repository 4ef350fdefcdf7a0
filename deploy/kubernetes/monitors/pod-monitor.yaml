apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lockyard
spec:
  # Sidecars and central servers in this namespace. Add a namespaceSelector if the same database
  # has servers in others.
  selector:
    matchExpressions:
      - {key: lockyard/server, operator: Exists}
  podMetricsEndpoints:
    - port: lockyard-http
      interval: 15s
      relabelings:
        # One job for all the servers of one database. Its name must begin with "lockyard".
        - {targetLabel: job, replacement: lockyard}
