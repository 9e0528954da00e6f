# TensorFlow Serving on an NVIDIA GPU: docker compose -f serving/compose.gpu.yaml up
name: tfwave

services:
  tfwave:
    extends:
      file: compose.yaml
      service: tfwave
    image: tensorflow/serving:2.21.0-gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
