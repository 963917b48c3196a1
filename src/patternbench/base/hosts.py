"""Server addresses: parse them as the `ollama` command does, and tell which are loopback."""

import ipaddress
import os
import re
import ssl
from functools import cache
from urllib.parse import urlsplit

import httpx

from patternbench.base.redaction import remember_keys
from patternbench.errors import InputError

PORT = 11434
TOKEN_ENV = "#token-env="
_SCHEME_PORTS = {"http": 80, "https": 443}


def normalise_host(text: str) -> str:
    """Return a base URL with a scheme and a port: 11434 for `box`, but 80 for `http://box`."""
    address = text.strip().strip("\"'").strip()
    remember_keys(address if "://" in address else f"http://{address}")
    base, _, variable = address.partition(TOKEN_ENV)
    try:
        if base == address:
            return _base_url(address)
        if not is_openai(_base_url(base)) or not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            address = base  # What follows may be the token itself.
            raise ValueError(f"{TOKEN_ENV} follows /v1, and names an environment variable")
        return f"{_base_url(base)}{TOKEN_ENV}{variable}"
    except (ValueError, httpx.InvalidURL) as error:
        raise InputError(
            f"host {display_host(address)!r}: {error}. Write it like box, box:{PORT} "
            "or http://box:8080/v1"
        ) from error


def _base_url(address: str) -> str:
    scheme, written, rest = address.partition("://")
    scheme, rest = (scheme.lower(), rest) if written else ("http", address)
    if scheme not in _SCHEME_PORTS:
        raise ValueError("the scheme must be http or https")
    if not rest or not rest.isprintable() or re.search(r"[ ?#]", rest):
        raise ValueError("not an address")
    authority, slash, path = rest.partition("/")
    login, at, place = authority.rpartition("@")
    if "@" in path:
        raise ValueError("write a / in a password as %2F")
    if ":" in place and _ip(place):
        place = f"[{place}]"
    found = re.fullmatch(r"(\[[^\]]+\]|[\w.-]*)(?::([0-9]{1,5}))?", place)
    if not found or not place:
        raise ValueError("not a host name and a port")
    name = found[1].lower() or "0.0.0.0"
    port = int(found[2] or (_SCHEME_PORTS[scheme] if written else PORT))
    if not 0 < port < 65536:
        raise ValueError("the port must be from 1 to 65535")
    if ip := _ip(name.strip("[]")):
        # A server listens on "every address"; a client has to pick one.
        if ip.is_unspecified:
            name = "127.0.0.1" if ip.version == 4 else "[::1]"
    elif name.startswith("[") or re.fullmatch(r"[\d.]+", name):
        raise ValueError("not an IP address")
    url = f"{scheme}://{login}{at}{name}:{port}{slash}{path}".rstrip("/")
    # What the client or the resolver would fail on later is refused now.
    httpx.URL(url).raw_host.decode().encode("idna")
    urlsplit(url)
    return url


def _ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def is_openai(url: str) -> bool:
    """Say whether a normalised address is that of an OpenAI-compatible API."""
    return urlsplit(url).path.endswith("/v1")


def token_from(variable: str) -> str | None:
    """Return the bearer token in an environment variable, if it has one."""
    token = os.environ.get(variable, "").strip()
    # An HTTP library's own error would quote the token.
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(f"{variable} may hold only printable ASCII, with no spaces")
    return token or None


def bypasses_proxy(url: str) -> bool:
    """Return whether the server is on this machine, which a proxy cannot reach."""
    return is_loopback(urlsplit(url).hostname or "")


@cache
def tls_context() -> ssl.SSLContext:
    """Return one context for all clients, since each would load the certificates again."""
    return httpx.create_ssl_context()


def display_host(url: str) -> str:
    """Return the address without its user name and password."""
    return re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL).partition("#")[0]


def is_loopback(host: str) -> bool:
    """Return whether a lower-case name or a bare IP address is loopback, without a look-up."""
    name = host.rstrip(".")
    if not (address := _ip(name)):
        return f".{name}".endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
