"""The time before the first step of a job with 2 million images, on a simulated S3 that answers in 30 ms:

python -m benchmarks.start_up FOLDER

FOLDER receives 1 GB of annotations. boto3 makes and parses every request.
As in a job that resumes, the images have been inspected: that stage is made up here, and then read from the store.
"""

import io
import json
import os
import sys
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from benchmarks.scale import timed
from unidist.config import load_config
from unidist.data.groups.inspector import Inspector
from unidist.data.targets import Targets
from unidist.distributed.cluster import Cluster
from unidist.parallel import map_here
from unidist.pipeline.stages import check
from unidist.pipeline.stages import images as image_stages
from unidist.pipeline.workspace import reading
from unidist.storage import locate, s3
from unidist.training.examples import TrainingSet

LATENCY, PAGE, IMAGE_BYTES = 0.03, 1000, 300_000
IMAGES, BOXES_EACH, CLASSES = {"train": 2_000_000, "val": 70_000}, 6, 500
_ENTRY = (
    "<Contents><Key>{}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified><ETag>&quot;0&quot;</ETag>"
    "<Size>{}</Size><StorageClass>STANDARD</StorageClass></Contents>"
)


class SimulatedStore:
    """Answers boto3 in place of the network. Images are only listed."""

    def __init__(self, images: list[str]) -> None:
        self.images, self.files, self.latency, self.requests = sorted(images), {}, 0.0, Counter()

    def __call__(self, request, **_) -> AWSResponse:
        time.sleep(self.latency)
        address = urlsplit(request.url)
        key, query = unquote(address.path).removeprefix("/bucket").lstrip("/"), dict(parse_qsl(address.query))
        self.requests["LIST" if "list-type" in query else request.method] += 1
        if request.method == "PUT":
            self.files[key] = request.body.read() if request.body else b""
        body = self._page(query) if "list-type" in query else b"" if request.method == "PUT" else self.files.get(key)
        status, body = (404, b"<Error><Code>NoSuchKey</Code></Error>") if body is None else (200, body)
        headers = {"content-length": str(len(body)), "etag": "0"}
        return AWSResponse(request.url, status, headers, HTTPResponse(io.BytesIO(body), preload_content=False))

    def _page(self, query: dict[str, str]) -> bytes:
        prefix, after = query["prefix"], query.get("continuation-token") or query.get("start-after", "")
        keys = self.images if prefix.startswith("images") else sorted(self.files)
        first = max(bisect_left(keys, prefix), bisect_right(keys, after))
        keys = [key for key in keys[first : first + PAGE + 1] if key.startswith(prefix)]
        entries = (
            _ENTRY.format(key, len(self.files[key]) if key in self.files else IMAGE_BYTES) for key in keys[:PAGE]
        )
        more = (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{keys[-2]}</NextContinuationToken>"
            if (len(keys) > PAGE)
            else ""
        )
        return f"<ListBucketResult>{more}{''.join(entries)}</ListBucketResult>".encode()


def write_annotations(file: Path, images: int) -> None:
    boxes = (
        f'{{"id":{n},"image_id":{n // BOXES_EACH},"category_id":{n % CLASSES},"bbox":[{n % 97},{n % 89},50,40]}}'
        for n in range(BOXES_EACH * images)
    )
    listed = [{"id": n, "file_name": f"{n:012d}.jpg", "width": 640, "height": 480} for n in range(images)]
    head = json.dumps({"images": listed, "categories": [{"id": n, "name": f"c{n}"} for n in range(CLASSES)]})
    file.write_text(f'{head[:-1]}, "annotations": [{",".join(boxes)}]}}')


def made_up_inspection(_, files) -> dict[str, np.ndarray]:
    count = len(files)
    content = np.random.default_rng().integers(1, 2**60, count)
    return {
        "checksum": np.array([f"{number:064x}" for number in content.tolist()], "S"),
        "content": content,
        "state": np.zeros(count, np.int8),
        "size": np.tile(np.int32([640, 480]), (count, 1)),
        "orientation": np.ones(count, np.int8),
        "sketch": np.zeros(0),  # A later start does not read them.
    }


def start(config_file: Path) -> None:
    """Do what a driver does with the data before it starts the workers."""
    config = load_config(locate(config_file))
    with reading(config) as workspace:
        split = check.load_data(workspace, config).splits("train")["set"]
    split.boxes_digest()
    split.images_digest()
    TrainingSet.of(Targets.of(split, range(CLASSES)), class_aware=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in IMAGES.items():
        write_annotations(folder / f"{split}.json", count)
    splits = {split: {"annotations": f"{split}.json", "images": f"s3://bucket/images/{split}"} for split in IMAGES}
    (folder / "job.yaml").write_text(json.dumps({"output": "s3://bucket/run", "datasets": {"set": splits}}))
    os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:9", AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
    store = SimulatedStore([f"images/{split}/{n:012d}.jpg" for split, count in IMAGES.items() for n in range(count)])
    s3._client().meta.events.register("before-send.s3", store)
    with (
        mock.patch.object(image_stages, "inspect_images", made_up_inspection),
        mock.patch.object(
            Inspector, "find_overlaps", return_value={"pair": np.zeros((0, 2), int), "transform": np.zeros(0)}
        ),
        mock.patch.object(Cluster, "map_where_quicker", staticmethod(map_here)),
    ):
        start(folder / "job.yaml")
    store.latency, store.requests = LATENCY, Counter()
    os.environ["UNIDIST_CACHE"] = str(folder / f"cache-{time.time_ns()}")  # A new head has read no annotations yet.
    with timed("start-up"):
        start(folder / "job.yaml")
    print(dict(store.requests))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
