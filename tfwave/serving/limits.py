"""Request limits of the client and of `tfwave serve`. The pixel limit is part of each export."""

MAX_MESSAGE_BYTES = 256 * 2**20
# Parsed JSON takes many times the memory of its text.
MAX_JSON_BYTES = 64 * 2**20
# The body of POST /denoise.
MAX_FILE_BYTES = 256 * 2**20
# The max_batch_size of serving/config/batching.config.
MAX_BATCH_SIZE = 8
# The --rest_api_timeout_in_ms of the files in serving/.
MAX_REST_SECONDS = 300.0
# Applies to calls with no deadline or a longer one.
MAX_GRPC_SECONDS = 3600.0
# How long running requests may take once the server is closing.
SHUTDOWN_GRACE_SECONDS = 30
