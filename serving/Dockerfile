# The official server with an export and its configuration, for Kubernetes. From the repository's root:
#   docker build -f serving/Dockerfile -t tfwave-serving:1 .
ARG TAG=2.21.0
FROM tensorflow/serving:${TAG}
ARG EXPORT=saved_models/gwnet-fast
COPY ${EXPORT} /models/tfwave
COPY serving/config /config
