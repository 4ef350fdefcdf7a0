apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockyard
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      lockyard/server: central
