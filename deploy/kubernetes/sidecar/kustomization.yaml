# Adds a server to the pods of every workload that has the label lockyard/sidecar: "true".
# It needs a ConfigMap `lockyard` of LOCKYARD_* settings and a Secret `lockyard-db` with `password`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [template.yaml]
replacements:
  - source: {kind: PodTemplate, name: lockyard-sidecar, fieldPath: template.spec.initContainers.0}
    targets:
      - select: &workloads {labelSelector: lockyard/sidecar=true}
        reject: [&not-cronjobs {kind: CronJob}]
        fieldPaths: ["spec.template.spec.initContainers.[name=lockyard]"]
        options: {create: true}
      - select: &cronjobs {kind: CronJob, labelSelector: lockyard/sidecar=true}
        fieldPaths: ["spec.jobTemplate.spec.template.spec.initContainers.[name=lockyard]"]
        options: {create: true}
  - source: {kind: PodTemplate, name: lockyard-sidecar, fieldPath: template.spec.volumes.0}
    targets:
      - select: *workloads
        reject: [*not-cronjobs]
        fieldPaths: ["spec.template.spec.volumes.[name=lockyard-db]"]
        options: {create: true}
      - select: *cronjobs
        fieldPaths: ["spec.jobTemplate.spec.template.spec.volumes.[name=lockyard-db]"]
        options: {create: true}
  - source:
      {kind: PodTemplate, name: lockyard-sidecar, fieldPath: template.metadata.labels.lockyard/server}
    targets:
      - select: *workloads
        reject: [*not-cronjobs]
        fieldPaths: [spec.template.metadata.labels.lockyard/server]
        options: {create: true}
      - select: *cronjobs
        fieldPaths: [spec.jobTemplate.spec.template.metadata.labels.lockyard/server]
        options: {create: true}
