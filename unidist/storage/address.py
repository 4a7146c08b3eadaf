"""Turning the paths and addresses that users write into a `Location`."""

import posixpath
import re
from pathlib import Path

from unidist.errors import InputError, SourceError
from unidist.storage.local import LocalLocation
from unidist.storage.location import Location


def locate(address: str | Path, start: Location | None = None) -> Location:
    """Resolve a path or an s3:// address. A relative path begins at `start`, or at the current folder."""
    text = str(address)
    scheme, separator, rest = text.partition("://")
    if re.match(r"[^/@]*:.*@", rest):
        raise InputError(
            f"{scheme}://...@{rest.rpartition('@')[2]}: keys do not belong in an address, which is saved and shown. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if separator and scheme.lower() == "s3":
        from unidist.storage.s3 import S3Location  # boto3 is slow to import

        bucket, _, key = rest.partition("/")
        return S3Location("/", bucket) / key.lstrip("/")
    if separator:
        raise SourceError(text, f"'{scheme}://' is not supported. Give a path or an s3:// address.")
    path = Path(posixpath.expanduser(text.replace("\\", "/")))
    if start is None or path.is_absolute():
        start = LocalLocation(Path.cwd().as_posix())
    return start / path.as_posix()
