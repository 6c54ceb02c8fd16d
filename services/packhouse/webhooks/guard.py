"""Connects only to addresses on the public internet, or in networks that the operator allows.

A name is resolved once, and the connection goes to the very address that was checked, so a name that
answers differently the second time gains nothing.
"""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_IPV6_UNICAST = IPv6Network("2000::/3")
# Older releases of Python take parts of the first for public. The second is a cloud's own host service.
_NOT_PUBLIC = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))
_MOST_ADDRESSES = 4


class RefusedDestination(OSError):
    pass


def _resolve(host: str, port: int) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


@dataclass(frozen=True)
class Guard:
    allowed: Sequence[IPv4Network | IPv6Network] = ()
    resolve: Callable[[str, int], list[str]] = _resolve
    dial: Callable[[tuple[str, int], float], socket.socket] = socket.create_connection

    def permits(self, text: str) -> bool:
        address = _unwrapped(ip_address(text.partition("%")[0]))
        if any(address in network for network in self.allowed):
            return True
        if isinstance(address, IPv6Address):
            return address in _IPV6_UNICAST and address.is_global
        return (
            address.is_global
            and not address.is_multicast
            and not any(address in each for each in _NOT_PUBLIC)
        )

    def connect(self, host: str, port: int, timeout: float) -> socket.socket:
        # The message names no address, as whoever made the webhook may not know the private network.
        refusal = RefusedDestination(f"{host} is not a public address, nor in PACKHOUSE_WEBHOOK_NETWORKS")
        addresses = list(filter(self.permits, dict.fromkeys(self.resolve(host, port))))[:_MOST_ADDRESSES]
        failure: OSError = refusal
        for address in addresses:
            try:
                connection = self.dial((address, port), timeout / len(addresses))
            except OSError as error:
                failure = error
                continue
            if self.permits(connection.getpeername()[0]):
                return connection
            connection.close()
            raise refusal
        raise failure
