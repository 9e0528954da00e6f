"""Errors that carry a gRPC status code."""

from grpc import StatusCode

from tfwave.errors import TfwaveError

# gRPC sends the message as a header, and clients drop headers above 8 KiB. A character takes up to 12 bytes.
MAX_MESSAGE_CHARACTERS = 600


class RemoteError(TfwaveError):
    """A call to the server failed.

    Attributes:
        code: The gRPC status of the call.
    """

    def __init__(self, message: str, code: StatusCode) -> None:
        super().__init__(message)
        self.code = code


class StatusError(TfwaveError):
    """The server rejected a request or failed to run it.

    Attributes:
        code: The status that TensorFlow Serving returns in the same case.
    """

    def __init__(self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(message[:MAX_MESSAGE_CHARACTERS])
        self.code = code
