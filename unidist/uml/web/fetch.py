"""The paper's web validation set: search for each class, drop duplicates, and keep some at random."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from urllib.parse import quote

import msgspec
import numpy as np

from unidist.console import track
from unidist.data.images.decoding import UndecodableError, decode_image, image_suffix
from unidist.data.images.likeness import SIGNATURE_LENGTH, Signatures, signature
from unidist.parsing.json_files import json_bytes, read_versioned_json
from unidist.state.stage import Stage, checksum, fingerprint, publish
from unidist.storage import Location
from unidist.uml.settings import WebConfig
from unidist.uml.web.client import Client, NoReplyError
from unidist.uml.web.services import ENDPOINTS, Hit, search

FORMAT = 1
SOURCES = "sources.json"

_SAME_IMAGE = 0.95  # the product of two signatures. Copies at half the size pass 0.99, and a false alarm costs little.


class Kept(Hit, frozen=True):
    file: str


class Harvest(msgspec.Struct):
    """What came of one class's search."""

    query: str
    results: int
    pictures: list[Kept] = []
    skipped: dict[str, int] = {}  # by reason


class Sources(msgspec.Struct):
    format: int
    classes: dict[str, Harvest]


def fetch(
    classes: Sequence[str], known: Signatures, config: WebConfig, seed: int, output: Location, folder: Location
) -> Sources:
    """Fill `folder` with images unlike those `known`. Each reply is a stage of `output`, so a fetch resumes."""
    assert config.contact is not None
    web = _Web(Client(config.contact, config.endpoints.values()), config, output)
    sources = Sources(FORMAT, {})
    kept = np.zeros((0, SIGNATURE_LENGTH), np.float32)
    with track("Fetching web images", len(classes) * config.keep) as tracker:
        for done, name in enumerate(classes):
            query = config.queries.get(name, name.replace("_", " "))
            hits, skipped = web.search(query), Counter[str]()
            harvest = sources.classes[name] = Harvest(query, len(hits))
            # The first that pass in a random order are a random choice of all that would, for fewer downloads.
            for hit in sorted(hits, key=lambda hit: fingerprint([seed, hit.address])):
                if len(harvest.pictures) == config.keep:
                    break
                data = web.download(hit.address)
                if isinstance(data, str):
                    skipped[data] += 1
                    continue
                own = signature(decode_image(data, hit.address))
                if (known @ own > _SAME_IMAGE).any():
                    skipped["in-examples"] += 1
                elif (kept @ own > _SAME_IMAGE).any():
                    skipped["duplicate"] += 1
                else:
                    file = f"{_folder_name(name)}/{checksum(data)[:16]}{image_suffix(data)}"
                    kept = np.vstack([kept, own])
                    harvest.pictures.append(Kept(**msgspec.structs.asdict(hit), file=file))
                    tracker.update(done * config.keep + len(harvest.pictures), name)
            harvest.skipped = dict(sorted(skipped.items()))
    _publish(sources, web, folder)
    return sources


@dataclass(frozen=True)
class _Web:
    """The services and the hosts of their results, with all lasting answers remembered."""

    client: Client
    config: WebConfig
    output: Location

    def search(self, query: str) -> list[Hit]:
        rankings, most = [], self.config.results
        for service in dict.fromkeys(self.config.services):
            endpoint = self.config.endpoints.get(service, ENDPOINTS[service])
            stage = Stage(self.output, "search", version=1, service=service, endpoint=endpoint, query=query, most=most)
            if not stage.done:
                stage.finish({"hits.json": json_bytes(search(self.client, service, endpoint, query, most))})
            rankings.append(msgspec.json.decode(stage.read("hits.json"), type=list[Hit]))
        return [hit for rank in zip_longest(*rankings) for hit in rank if hit is not None][:most]

    def download(self, address: str) -> bytes | str:
        """Return an image's file, or the reason why there is none."""
        stage = Stage(self.output, "download", version=1, address=address)
        if not stage.done:
            try:
                data = self.client.get(address)
                image_suffix(data)
                decode_image(data, address)
            except UndecodableError:
                stage.finish({"reason": b"not-a-picture"})
            except NoReplyError as error:
                if error.reason == "unreachable":
                    return error.reason
                stage.finish({"reason": error.reason.encode()})
            else:
                stage.finish({"picture": data})
        return stage.read("picture") if "picture" in stage.files else stage.read("reason").decode()


def _folder_name(name: str) -> str:
    """Escape what a path would misread, and no more."""
    escaped = re.sub(r'[%/\\:*?"<>|\x00-\x1f]', lambda match: quote(match[0], safe=""), name)
    return re.sub(r"^[._]", lambda match: f"%{ord(match[0]):02X}", escaped)


def _publish(sources: Sources, web: _Web, folder: Location) -> None:
    """Remove only what an earlier fetch put there. An image that the user has deleted stays deleted."""
    present, earlier = folder.files(), set()
    if SOURCES in present:
        listed = read_versioned_json(folder / SOURCES, Sources, "a list of web images", FORMAT)
        earlier = {picture.file for harvest in listed.classes.values() for picture in harvest.pictures}
    current = {picture.file: picture for harvest in sources.classes.values() for picture in harvest.pictures}
    for file in (earlier - current.keys()) & present.keys():
        (folder / file).delete()
    for file in current.keys() - earlier:
        data = web.download(current[file].address)
        assert isinstance(data, bytes)
        (folder / file).write(data)
    publish(folder / SOURCES, json_bytes(sources))
