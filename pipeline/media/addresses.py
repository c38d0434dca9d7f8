"""Which addresses a stranger's URL may lead to."""

import ipaddress
import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase

import aiohttp

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNICAST_V6 = ipaddress.ip_network("2000::/3")
# Older Pythons call parts of these public.
_SPECIAL = [ipaddress.ip_network(block) for block in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16")]


def is_public(address: Address) -> bool:
    """Whether this is an ordinary address of the internet, also when wrapped in IPv6."""
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if address not in _UNICAST_V6:
            return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _SPECIAL)


class Refused(OSError):
    """An OSError, so that the connector goes on to a name's other addresses."""


class AllowedHosts:
    """The operator's own: names, `*.suffix`, addresses or CIDR blocks."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._names: list[str] = []
        self._blocks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        for host in hosts:
            try:
                self._blocks.append(ipaddress.ip_network(host.strip(), strict=False))
            except ValueError:
                self._names.append(host.strip().lower())

    def is_own(self, host: str, port: int | None) -> bool:
        if any(fnmatchcase(name, own) for own in self._names for name in (host, f"{host}:{port}")):
            return True
        try:
            return self._in_own_block(ipaddress.ip_address(host))
        except ValueError:
            return False

    def _in_own_block(self, address: Address) -> bool:
        return any(address in block for block in self._blocks)

    def checked_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        """Check the very address that is about to be connected to, whatever a name or a spelling hid."""
        family, kind, protocol, _, target = info
        try:
            address = ipaddress.ip_address(target[0])
        except ValueError:
            raise Refused from None
        if not (is_public(address) or self._in_own_block(address)):
            raise Refused
        return socket.socket(family, kind, protocol)
