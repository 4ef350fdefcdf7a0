# The dashboard as a ConfigMap, with the label that Grafana's Helm chart looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: lockyard-dashboard
    files: [lockyard.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
