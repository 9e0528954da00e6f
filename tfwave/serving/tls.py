"""PEM certificates and keys, validated here because gRPC reports an invalid one only as a lost connection."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from tfwave.errors import InputError

type OptionalPath = str | Path | None


@dataclass(frozen=True)
class TlsConfig:
    """The TLS files of one endpoint.

    Args:
        cert_file: The endpoint's certificate.
        key_file: The unencrypted private key of `cert_file`.
        ca_file: The certificate authority that must have signed the peer's certificate.

    Raises:
        InputError: A file is unreadable or invalid, or only one of `cert_file` and `key_file` is given.
    """

    cert_file: OptionalPath = None
    key_file: OptionalPath = None
    ca_file: OptionalPath = None

    def __post_init__(self) -> None:
        if (self.cert_file is None) != (self.key_file is None):
            raise InputError("a TLS certificate and its key must be given together")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca_file is not None:
                context.load_verify_locations(self.ca_file)
        except OSError as error:
            raise InputError(f"{self.ca_file} is not a PEM certificate: {error}") from error
        try:
            if self.cert_file is not None:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise InputError(
                f"{self.cert_file} and {self.key_file} are not a certificate and its unencrypted key: {error}"
            ) from error

    def create_channel_credentials(self) -> grpc.ChannelCredentials:
        """Return the credentials for a gRPC client."""
        return grpc.ssl_channel_credentials(*map(_read_file, (self.ca_file, self.key_file, self.cert_file)))

    def create_server_credentials(self) -> grpc.ServerCredentials:
        """Return the credentials for a gRPC server, which requires client certificates if `ca_file` is set.

        Raises:
            InputError: `cert_file` is not set.
        """
        if self.cert_file is None:
            raise InputError("a server needs its own certificate and key to verify client certificates")
        pair = _read_file(self.key_file), _read_file(self.cert_file)
        return grpc.ssl_server_credentials([pair], _read_file(self.ca_file), self.ca_file is not None)


def _read_file(path: OptionalPath) -> bytes | None:
    return None if path is None else Path(path).read_bytes()
