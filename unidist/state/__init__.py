"""What a job keeps in its output folder: its stages, its lease and its record."""

import hashlib

STAGES = "stages"
MANIFEST = "manifest.json"


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
