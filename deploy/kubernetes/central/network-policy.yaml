apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lockyard
spec:
  podSelector:
    matchLabels:
      lockyard/server: central
  policyTypes: [Ingress]
  ingress:
    # Pods of any namespace that carry this label.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              lockyard/client: "true"
      ports:
        - port: grpc
    # Prometheus.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: lockyard-http
