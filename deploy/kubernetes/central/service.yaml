apiVersion: v1
kind: Service
metadata:
  name: lockyard
spec:
  selector:
    lockyard/server: central
  ports:
    - name: grpc
      port: 7420
      targetPort: grpc
