"""The way to the aggregator: straight, or through the HTTP proxy that the environment names."""

import socket
from base64 import b64encode
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from fedxai_core.errors import require
from fedxai_services.config import CallerConfig


def _place(config: CallerConfig) -> tuple[str, int]:
    host, _, port = config.aggregator.rpartition(":")
    return host.strip("[]"), int(port)


def _in_network(host: str, network: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(network.strip(), strict=False)
    return False


def proxy_for(config: CallerConfig) -> str | None:
    """By gRPC's variables and in its order, but in either case. The URL may hold a password."""
    proxies, (host, _) = getproxies(), _place(config)
    url = proxies.get("grpc") or proxies.get("https") or proxies.get("http")
    exempt = "127.0.0.0/8", "::1", *proxies.get("no", "").split(",")
    direct = host == "localhost" or any(_in_network(host, network) for network in exempt)
    if not url or direct or proxy_bypass(host):
        return None
    url = url if "://" in url else f"http://{url}"
    require(url.startswith("http://"), "the proxy's URL must begin with http://")
    return url


def connect(config: CallerConfig, seconds: float) -> socket.socket:
    """A connection to the aggregator by the way that gRPC takes. Raises `OSError`."""
    url = proxy_for(config)
    if url is None:
        return socket.create_connection(_place(config), seconds)
    proxy, headers = urlsplit(url), {}
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {b64encode(login).decode()}"
    # gRPC takes 443 for a proxy that names no port.
    tunnel = HTTPConnection(str(proxy.hostname), proxy.port or 443, seconds)
    tunnel.set_tunnel(*_place(config), headers)
    try:
        tunnel.connect()
    except (OSError, HTTPException) as error:
        raise OSError(f"through the proxy {tunnel.host}:{tunnel.port}: {error}") from None
    connection: socket.socket = tunnel.sock
    return connection
