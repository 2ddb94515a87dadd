"""Access control: the token, and the host names and origins that requests may have."""

import hmac
import re
import secrets
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from tornado.httputil import split_host_and_port

from cbir_dist.errors import UsageError

TOKEN_VARIABLE = "CBIR_TOKEN"
#: What passes unchanged through a header and a URL.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")


def new_secret() -> str:
    return secrets.token_urlsafe(24)


@dataclass(frozen=True)
class Access:
    #: The host names that requests may use, besides addresses.
    names: frozenset[str]
    #: Whether other machines can reach the server, directly or through a proxy.
    shared: bool
    #: None if requests need no token.
    token: str | None = field(repr=False)

    @property
    def picture_key(self) -> str:
        """A second secret, for the URLs of pictures, which opens nothing else.

        An <img> cannot send a header, and a cookie would also go to every other port of the host.
        It follows from the token, so it holds after a restart and for every server of that token.
        """
        return hmac.new((self.token or "").encode(), b"pictures", "sha256").hexdigest()[:32]

    @classmethod
    def of(
        cls, host: str, bound: Iterable[str], allowed: Iterable[str], token: str | None
    ) -> "Access":
        """`host` as the user gave it, and the addresses that it was `bound` to.

        An `allowed` name means a proxy or a network in front, so it needs a token too.
        """
        if token is not None and not _TOKEN.fullmatch(token):
            raise UsageError(
                f"{TOKEN_VARIABLE} must be 16 to 512 letters, digits or ._~+/=-; "
                "unset it to get a random token."
            )
        names = {_name_of(name) for name in allowed}
        shared = bool(names) or not all(ip_address(address).is_loopback for address in bound)
        if shared and token is None:
            raise UsageError(
                "--no-token would let other machines in; "
                "leave it out, or use a loopback --host and no --allow-host."
            )
        if shared:
            names.add(socket.gethostname().lower())
        return cls(frozenset({"localhost", host.lower(), *names}), shared, token)

    def knows_host(self, host: str) -> bool:
        """Against DNS rebinding, in which a site points its own name at this machine."""
        name = _name_of(host)
        address = _address_of(name)
        return name in self.names or (address is not None and (self.shared or address.is_loopback))

    def accepts(self, token: str | None) -> bool:
        return self.token is None or _equal(self.token, token or "")

    def shows_pictures(self, key: str) -> bool:
        return _equal(self.picture_key, key)


def is_cross_site(headers: Mapping[str, str]) -> bool:
    """Whether a page from elsewhere, another port included, made a browser send the request."""
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Over plain HTTP to another machine, browsers leave out Sec-Fetch-Site.
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != headers.get("Host")


def _equal(secret: str, given: str) -> bool:
    return hmac.compare_digest(secret.encode(), given.encode(errors="replace"))


def _name_of(host: str) -> str:
    return split_host_and_port(host.lower())[0].strip("[]")


def _address_of(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None
