"""Chooses the proxy, if any, by which a node reaches its server.

httpx can read the same variables, but it ignores networks in NO_PROXY, fails on IPv6 entries
there, and fails on a proxy that it cannot use even if that proxy is not for this address.
"""

from importlib.util import find_spec
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx


class ProxySettingError(ValueError):
    """The environment names a proxy that cannot be used."""


def proxy_for(address: str) -> httpx.Proxy | None:
    """The proxy for this `HOST:PORT`, or None for a direct connection."""
    settings, server = getproxies(), urlsplit(f"//{address}")
    kind = "https" if settings.get("https") else "all"
    if not (url := settings.get(kind)):
        return None
    exceptions = settings.get("no", "").lower().replace(",", " ").split()
    if any(_covers(entry, server.hostname or "", server.port) for entry in exceptions):
        return None

    # The messages leave the URL out, since it may hold a password.
    variable = f"{kind.upper()}_PROXY"
    cure = f"set HTTPS_PROXY to http://HOST:PORT, or add {server.hostname} to NO_PROXY"
    try:
        proxy = httpx.Proxy(url if "://" in url else f"http://{url}")
    except (ValueError, httpx.InvalidURL):
        proxy = None
    if proxy is None or not proxy.url.host:
        raise ProxySettingError(f"{variable} is not the URL of an HTTP or SOCKS5 proxy: {cure}")
    if proxy.url.scheme.startswith("socks") and not find_spec("socksio"):
        raise ProxySettingError(
            f"{variable} names a SOCKS proxy. Run `pip install socksio` to use it. "
            f"Otherwise, {cure}"
        )
    return proxy


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Whether one entry of NO_PROXY applies. As in curl, no name is looked up for this."""
    if entry == "*":
        return True
    name, own_port = _name_and_port(entry)
    if own_port and own_port != str(port):
        return False
    try:
        return ip_address(host) in ip_network(name, strict=False)
    except ValueError:  # one of the two is a name
        domain, host = name.lstrip("*").strip("."), host.rstrip(".")
        return host == domain or host.endswith(f".{domain}")


def _name_and_port(entry: str) -> tuple[str, str]:
    """Without any scheme or brackets. The port is empty if the entry has none."""
    name, port = entry.rpartition("://")[2].rstrip("/"), ""
    if name.count(":") == 1 or "]:" in name:  # other colons belong to an IPv6 address
        name, _, port = name.rpartition(":")
    return name.replace("[", "").replace("]", ""), port
