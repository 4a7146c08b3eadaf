"""The folder of fetched images, in which users may add, change and delete images."""

from pathlib import PurePosixPath

from unidist.parsing.json_files import json_bytes
from unidist.pipeline.publish import may_replace, publish_file, receipt_of
from unidist.state.ownership import read_if_whole, refusal_to_replace
from unidist.storage import Location
from unidist.uml.web.harvest import FORMAT, StoredWeb, WebImages, file_stem

SOURCES = "sources.json"


class WebFolder:
    """Refuses at once, before any request, a sources.json that is the user's."""

    def __init__(self, folder: Location, *, overwrite: bool) -> None:
        self._folder = folder
        self._overwrite = overwrite
        self._earlier = read_if_whole(folder / SOURCES, WebImages, FORMAT)
        if not (overwrite or may_replace(folder / SOURCES) or self._is_list_without_receipt()):
            raise refusal_to_replace(folder / SOURCES)

    def update(self, images: WebImages, web: StoredWeb) -> None:
        """Add the images that are newly listed, and remove those that no longer are, unless the user has changed them.

        An image that the user has deleted stays deleted.
        """
        present = self._folder.files()
        earlier = self._earlier.addresses if self._earlier else {}
        current = images.addresses
        added = sorted(current.keys() - earlier.keys())
        for name in added:
            if name in present and not self._overwrite and not self._is_as_fetched(name):
                raise refusal_to_replace(self._folder / name)

        for name in earlier.keys() - current.keys():
            if name in present and self._is_as_fetched(name):
                (self._folder / name).delete()
        for name in added:
            data = web.download(current[name])
            assert isinstance(data, bytes)
            (self._folder / name).write(data)
        publish_file(self._folder / SOURCES, json_bytes(images), overwrite=True)

    def _is_as_fetched(self, name: str) -> bool:
        return PurePosixPath(name).stem == file_stem((self._folder / name).read())

    def _is_list_without_receipt(self) -> bool:
        """Tell whether the list is from before there were receipts: then only its exact layout shows who wrote it."""
        if self._earlier is None or receipt_of(self._folder / SOURCES).is_file():
            return False
        return (self._folder / SOURCES).read() == json_bytes(self._earlier)
