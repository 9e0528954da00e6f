"""The server behind `tfwave serve`. Import `Server` and `ServerProcess` from `tfwave.serving`."""
