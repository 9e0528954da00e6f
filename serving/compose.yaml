# TensorFlow Serving on the CPU: docker compose -f serving/compose.yaml up
name: tfwave

services:
  tfwave:
    image: tensorflow/serving:2.21.0
    # The image's own entry point is a shell script, which does not pass on the signal to stop.
    entrypoint: [tensorflow_model_server]
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=30
      - --monitoring_config_file=/config/monitoring.config
      - --enable_batching=true
      - --batching_parameters_file=/config/batching.config
      # Each queued request holds a thread, and the default is four threads per CPU.
      - --grpc_max_threads=128
      - --rest_api_timeout_in_ms=300000
    init: true
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - ${TFWAVE_EXPORT:-../saved_models/gwnet-fast}:/models/tfwave:ro
      - ./config:/config:ro
    cap_drop: [ALL]
    user: "65534:65534"
    restart: unless-stopped
