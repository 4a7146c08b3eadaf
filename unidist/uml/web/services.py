"""Image search on Openverse and on Wikimedia Commons. Neither needs a key."""

import html
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec

from unidist.errors import UnidistError
from unidist.uml.settings import Service
from unidist.uml.web.client import Client, NoReplyError

Shape = TypeVar("Shape")

ENDPOINTS: dict[Service, str] = {
    "openverse": "https://api.openverse.org/v1/images/",
    "commons": "https://commons.wikimedia.org/w/api.php",
}


class Hit(msgspec.Struct, frozen=True):
    service: str
    address: str  # of the image
    page: str  # that shows it, with its terms
    licence: str
    licence_address: str
    creator: str


def search(client: Client, service: Service, endpoint: str, query: str, most: int) -> list[Hit]:
    """Return the top results, best first."""

    def ask(parameters: Mapping[str, object], shape: type[Shape], pause: float) -> Shape:
        return msgspec.json.decode(client.get(f"{endpoint}?{urlencode(parameters)}", pause), type=shape)

    try:
        return list(islice(_SEARCHES[service](ask, query), most))
    except (NoReplyError, msgspec.DecodeError, _RefusalError) as error:
        raise UnidistError(
            f"{endpoint}: the search for '{query}' failed: {error}. Run the command again later, and it goes on "
            f"from here; or take {service} out of `web.services`."
        ) from error


class _RefusalError(Exception):
    """The service answered with an error in place of results."""


_Ask = Callable[[Mapping[str, object], type[Any], float], Any]


class _OpenverseImage(msgspec.Struct):
    url: str | None = None
    foreign_landing_url: str | None = None
    license: str | None = None
    license_version: str | None = None
    license_url: str | None = None
    creator: str | None = None


class _OpenversePage(msgspec.Struct):
    page_count: int
    results: list[_OpenverseImage]


def _search_openverse(ask: _Ask, query: str) -> Iterator[Hit]:
    """Page through the results. Without a key, Openverse allows 12 pages of 20, and 20 requests a minute."""
    for number in count(1):
        page: _OpenversePage = ask({"q": query, "page": number, "page_size": 20}, _OpenversePage, 3)
        for image in page.results:
            licence = f"{image.license or ''} {image.license_version or ''}".strip()
            details = (image.url, image.foreign_landing_url, licence, image.license_url, image.creator)
            yield Hit("openverse", *(detail or "" for detail in details))
        if number >= min(page.page_count, 12):
            return


class _CommonsImage(msgspec.Struct):
    url: str = ""
    thumburl: str = ""
    descriptionurl: str = ""
    extmetadata: dict[str, dict[str, Any]] | list[Any] = []  # PHP writes an empty mapping as a list.

    def text(self, field: str) -> str:
        """Return a metadata field without its HTML."""
        value = self.extmetadata.get(field, {}).get("value", "") if isinstance(self.extmetadata, dict) else ""
        return html.unescape(re.sub(r"<[^<>]*>", "", str(value))).strip()


class _CommonsFile(msgspec.Struct):
    index: int = 0  # the rank: files come in the order of their ids
    imageinfo: list[_CommonsImage] = []


class _CommonsQuery(msgspec.Struct):
    pages: list[_CommonsFile] = []


class _CommonsReply(msgspec.Struct):
    batchcomplete: bool = False
    query: _CommonsQuery = msgspec.field(default_factory=_CommonsQuery)
    onward: dict[str, Any] = msgspec.field(default_factory=dict, name="continue")
    error: dict[str, Any] | None = None


_COMMONS_PARAMETERS = {
    "action": "query",
    "format": "json",
    "formatversion": 2,
    "maxlag": 5,
    "generator": "search",
    "gsrnamespace": 6,  # files
    "gsrlimit": 50,  # the most thumbnails that one request may ask for
    "prop": "imageinfo",
    "iiprop": "url|extmetadata",
    "iiextmetadatafilter": "LicenseShortName|LicenseUrl|Artist",
    "iiurlwidth": 500,  # Only certain widths are served.
}
_COMMONS_REQUESTS = 50  # far more than the deepest search needs


def _search_commons(ask: _Ask, query: str) -> Iterator[Hit]:
    onward: dict[str, Any] = {}
    batch: dict[int, _CommonsImage] = {}  # Its details may take several replies.
    for _ in range(_COMMONS_REQUESTS):
        parameters = _COMMONS_PARAMETERS | {"gsrsearch": f"filetype:bitmap {query}"} | onward
        reply: _CommonsReply = ask(parameters, _CommonsReply, 1)
        if reply.error:
            raise _RefusalError(reply.error.get("info", reply.error))
        batch |= {file.index: file.imageinfo[0] for file in reply.query.pages if file.imageinfo}
        if reply.batchcomplete or not reply.onward:
            for rank in sorted(batch):
                image = batch.pop(rank)
                terms = map(image.text, ("LicenseShortName", "LicenseUrl", "Artist"))
                yield Hit("commons", image.thumburl or image.url, image.descriptionurl, *terms)
        if not (onward := reply.onward):
            return


_SEARCHES = {"openverse": _search_openverse, "commons": _search_commons}
