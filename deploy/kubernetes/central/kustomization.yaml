# Servers that many applications share, at lockyard:7420, with TLS and API keys. They need a
# ConfigMap `lockyard` of LOCKYARD_* settings and three Secrets: `lockyard-db` with `password`,
# `lockyard-tls` with `tls.crt` and `tls.key`, and `lockyard-keys` with `keys.yaml`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml
