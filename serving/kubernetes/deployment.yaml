apiVersion: apps/v1
kind: Deployment
metadata:
  name: tfwave
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: {app: tfwave}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: tfwave}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      automountServiceAccountToken: false
      # The server is process 1 and installs no SIGTERM handler, so it runs until this period ends:
      # 15 s of preStop, then 30 s for the requests in flight.
      terminationGracePeriodSeconds: 45
      containers:
        - name: tfwave
          image: tfwave-serving:1  # Built from serving/Dockerfile; put your registry in front.
          command: [tensorflow_model_server]
          args:
            - --port=8500
            - --rest_api_port=8501
            - --model_config_file=/config/models.config
            - --monitoring_config_file=/config/monitoring.config
            - --enable_batching=true
            - --batching_parameters_file=/config/batching.config
            # Each queued request holds a thread, and the default is four threads per CPU.
            - --grpc_max_threads=128
            - --rest_api_timeout_in_ms=300000
            - --enable_grpc_healthcheck_service=true
            # TensorFlow would otherwise count the node's cores, not the pod's.
            - --tensorflow_intra_op_parallelism=4
            # Clients look up the pods again when they reconnect, and so find new replicas.
            - --grpc_channel_arguments=grpc.max_connection_age_ms=60000
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 12Gi}
          # The ports open only after the model has loaded and warmed up. The probes use gRPC
          # because REST has one thread pool, in which they would wait behind predictions.
          startupProbe:
            grpc: {port: 8500}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc: {port: 8500}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 8500}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Keep answering while the Service drops this pod.
            preStop:
              exec:
                command: [sleep, "15"]
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
