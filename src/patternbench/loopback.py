"""Tell this machine from others. A proxy cannot reach it, and its callers need no token."""

import ipaddress


def is_loopback(host: str) -> bool:
    """`host` is a lower-case name or a bare IP address. It is not looked up."""
    name = host.rstrip(".")
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return f".{name}".endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
