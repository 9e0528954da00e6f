"""Rejecting requests that another site makes through the user's browser."""

import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from grpc import StatusCode
from starlette.datastructures import Headers

from tfwave.serving.errors import StatusError

_BROWSER_ROUTES = ("/", "/denoise")


class OriginPolicy:
    """Validates the `Origin` header against cross-site requests, and `Host` against DNS rebinding.

    A server on a loopback address checks `Host` on every route. On another address it checks only the page
    and `/denoise`: programs reach the other routes under service names that the server cannot know.

    Args:
        host: The address that the server listens on.
        allowed_hosts: Further host names of the server, such as that of a reverse proxy.
    """

    def __init__(self, host: str, allowed_hosts: Iterable[str]) -> None:
        address = _parse_ip_address(host)
        self._is_loopback = address.is_loopback if address else host.lower() == "localhost"
        self._proxy_names = {_parse_hostname(f"//{name}") for name in allowed_hosts} - {""}
        self._names = {"localhost", host.lower(), *self._proxy_names} - {""}
        if not self._is_loopback:
            self._names.add(socket.gethostname().lower())

    def validate_request(self, path: str, headers: Headers) -> None:
        """Check where a request comes from.

        Args:
            path: The path of its URL.
            headers: Its headers.

        Raises:
            StatusError: PERMISSION_DENIED if `Host` or `Origin` names another site.
        """
        host, origin = headers.get("host", ""), headers.get("origin")
        if (self._is_loopback or path in _BROWSER_ROUTES) and not self._is_own_host(host):
            message = f"Host {host!r} is not a name of this server; --allowed-host adds one"
            raise StatusError(message, StatusCode.PERMISSION_DENIED)
        if origin is None or origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}"):
            return
        # A reverse proxy may replace Host with the server's address.
        if _parse_hostname(origin) not in self._proxy_names:
            raise StatusError(
                f"requests from the origin {origin!r} are not allowed", StatusCode.PERMISSION_DENIED
            )

    def _is_own_host(self, host: str) -> bool:
        name = _parse_hostname(f"//{host}")
        # An IP address cannot be rebound, and behind NAT the server does not know its own.
        address = _parse_ip_address(name)
        return name in self._names or (address is not None and (address.is_loopback or not self._is_loopback))


def _parse_hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
