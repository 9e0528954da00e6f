# Headless, so that the name resolves to every pod and the client spreads its tiles over them.
# An ordinary Service balances connections, and gRPC would keep to one pod.
apiVersion: v1
kind: Service
metadata:
  name: tfwave
spec:
  clusterIP: None
  selector: {app: tfwave}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
