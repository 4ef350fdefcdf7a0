apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - cronjob.yaml
components:
  - ../../sidecar
configMapGenerator:
  - name: lockyard
    literals:
      - LOCKYARD_DB=mysql://lockyard@mysql:3306/lockyard
      - LOCKYARD_LOCK_GROUP=leader/ reports/
