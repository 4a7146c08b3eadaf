"""A polite HTTP client that follows no link into a private network.

Search results are written by strangers, and a cluster's nodes can reach services that the internet cannot.
"""

import email.utils
import ipaddress
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from typing import Literal, NamedTuple
from urllib.parse import urljoin

import certifi
import tenacity
import urllib3
from urllib3.util import Url, parse_url

from unidist.console import log
from unidist.version import __version__

Reason = Literal["not-public", "dead-link", "too-large", "unreachable"]

MOST_BYTES = 20_000_000
LONGEST_WAIT = 120  # seconds. A server that asks for more is left alone until the next fetch.
_SECONDS_FOR_A_REPLY = 60
_REDIRECTS = 5
_TRIES = 3
_BACK_OFF = tenacity.wait_exponential(multiplier=5)  # 5, 10 and 20 seconds
_PORTS = {"http": 80, "https": 443}
_IPV4_INSIDE = [ipaddress.ip_network(prefix) for prefix in ("::ffff:0:0/96", "64:ff9b::/96")]


class NoReplyError(Exception):
    """A request gave nothing of use. Of the reasons, only `unreachable` may turn out otherwise on another day."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class _Reply(NamedTuple):
    status: int
    headers: urllib3.HTTPHeaderDict
    body: bytes


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if any(parsed in network for network in _IPV4_INSIDE):
        parsed = ipaddress.IPv4Address(parsed.packed[-4:])
    is_site_local = getattr(parsed, "is_site_local", False)
    return parsed.is_global and not (parsed.is_multicast or parsed.is_reserved or is_site_local)


class Client:
    """Makes one request at a time. `trusted` are addresses that the user gave; their servers may be private."""

    def __init__(self, contact: str, trusted: Iterable[str] = ()) -> None:
        agent = f"unidist-bot/{__version__} ({contact}) urllib3/{version('urllib3')}"
        self._headers = {"User-Agent": agent, "Accept-Encoding": "gzip"}
        self._trusted = {_server(parse_url(address)) for address in trusted}
        self._pools = urllib3.PoolManager(ca_certs=certifi.where(), timeout=urllib3.Timeout(connect=10, read=20))
        self._free_at: dict[str, float] = {}  # by server

    def get(self, address: str, pause: float = 0.5) -> bytes:
        """Return a whole reply, and leave its server alone for `pause` seconds. Raises `NoReplyError`."""
        for _ in range(_REDIRECTS + 1):
            reply = self._ask_patiently(_parsed(address), pause)
            if reply.status == 200:
                return reply.body
            if not (300 <= reply.status < 400 and "Location" in reply.headers):
                raise NoReplyError("dead-link", f"the server answered {reply.status}")
            try:
                address = urljoin(address, reply.headers["Location"])
            except ValueError as error:
                raise NoReplyError("dead-link", "it leads to something that is no address") from error
        raise NoReplyError("dead-link", "it redirects too often")

    def _ask_patiently(self, url: Url, pause: float) -> _Reply:
        """Ask again while the server is busy.

        The wait belongs to the server and not to the request: it also holds for the next address there.
        """

        def back_off(state: tenacity.RetryCallState) -> None:
            assert state.outcome is not None
            seconds = max(_retry_after(state.outcome.result()), _BACK_OFF(state))
            self._free_at[_server(url)] = time.monotonic() + seconds

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(_is_busy), stop=tenacity.stop_after_attempt(_TRIES), after=back_off
        )
        try:
            return retrying(self._ask_in_turn, url, pause)
        except tenacity.RetryError as error:
            status = error.last_attempt.result().status
            raise NoReplyError("unreachable", f"{url.host} is busy (status {status})") from None

    def _ask_in_turn(self, url: Url, pause: float) -> _Reply:
        wait = self._free_at.get(_server(url), 0) - time.monotonic()
        if wait > LONGEST_WAIT:
            raise NoReplyError("unreachable", f"{url.host} asks us to wait for {wait / 60:.0f} minutes")
        if wait > 10:
            log.info("%s asks us to wait for %.0f seconds.", url.host, wait)
        time.sleep(max(wait, 0))
        self._free_at[_server(url)] = time.monotonic() + pause
        return self._ask(url)

    def _ask(self, url: Url) -> _Reply:
        """Make one request. Connect to the very address that was checked, since a second look-up might give another."""
        host = str(url.host).strip("[]")
        failure = None
        names = {"server_hostname": host, "assert_hostname": host} if url.scheme == "https" else {}
        headers = self._headers | {"Host": str(url.netloc)}
        for address in self._addresses(url, host):
            pool = self._pools.connection_from_host(address, _port(url), url.scheme, names)
            try:
                response = pool.urlopen(
                    "GET", url.request_uri, headers=headers, redirect=False, retries=False, preload_content=False
                )
                return _Reply(response.status, response.headers, _read(response))
            except (urllib3.exceptions.HTTPError, OSError) as error:
                failure = error
        raise NoReplyError("unreachable", f"{host} does not answer ({failure})")

    def _addresses(self, url: Url, host: str) -> list[str]:
        try:
            found = [str(entry[4][0]) for entry in socket.getaddrinfo(host, _port(url), type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError) as error:
            raise NoReplyError("unreachable", f"{host} cannot be found ({error})") from error
        if _server(url) not in self._trusted and not all(map(is_public, found)):
            raise NoReplyError("not-public", f"{host} is not a public host")
        return found


def _parsed(address: str) -> Url:
    try:
        url = parse_url(address)
    except ValueError as error:
        raise NoReplyError("dead-link", "this is no address") from error
    if url.scheme not in _PORTS or not url.host:
        raise NoReplyError("not-public", "this is not an http or https address")
    return url


def _port(url: Url) -> int:
    return url.port or _PORTS[str(url.scheme)]


def _server(url: Url) -> str:
    return f"{url.scheme}://{url.host}:{_port(url)}"


def _read(response: urllib3.BaseHTTPResponse) -> bytes:
    """Read a body within the limits of size and time, whatever the headers claim, and after decompression."""
    body = bytearray()
    deadline = time.monotonic() + _SECONDS_FOR_A_REPLY
    try:
        while (response.length_remaining or 0) + len(body) <= MOST_BYTES:
            if not (chunk := response.read1(1 << 16)):
                return bytes(body)
            body += chunk
            if time.monotonic() > deadline:
                raise NoReplyError("unreachable", "the reply takes too long")
        raise NoReplyError("too-large", f"the reply has more than {MOST_BYTES:,} bytes")
    finally:
        response.close()
        response.release_conn()


def _is_busy(reply: _Reply) -> bool:
    # MediaWiki says that it lags with a status of 200.
    return reply.status in (408, 429) or reply.status >= 500 or "X-Database-Lag" in reply.headers


def _retry_after(reply: _Reply) -> float:
    """Return the seconds that the server asks for. The header holds those, or a date."""
    value = reply.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        return float(value) if value.isdigit() else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0
