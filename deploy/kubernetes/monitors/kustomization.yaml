# For the Prometheus Operator and Grafana. Apply it once for each database.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pod-monitor.yaml
  - rules.yaml
  - ../../grafana
