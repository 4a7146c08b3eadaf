"""Reading a video's frames, and writing frames as a video."""

import io
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from PIL import Image

from unidist.data.images.decoding import UndecodableError
from unidist.storage import Location
from unidist.storage.local import LocalLocation

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_CONTAINERS = "mov,avi,matroska,mpeg,mpegvideo,asf"  # A playlist under a video's name would open other files.
_TICKS_A_SECOND = 90_000


class Frame(NamedTuple):
    number: int
    seconds: float
    image: Image.Image


def read_frames(file: Location, every: int = 1) -> Iterator[Frame]:
    """Yield every so many frames, upright. Raises `UndecodableError`, perhaps after some."""
    import av

    source = file.path if isinstance(file, LocalLocation) else io.BytesIO(file.read())
    try:
        with av.open(source, "r", container_options={"format_whitelist": _CONTAINERS}) as video:
            if not video.streams.video:
                raise UndecodableError(f"{file}: this file holds no video")
            stream = video.streams.video[0]
            stream.thread_type = "AUTO"
            for number, frame in islice(enumerate(video.decode(stream)), None, None, every):
                seconds = frame.time or number / (stream.guessed_rate or 25)
                yield Frame(number, float(seconds), frame.to_image().rotate(frame.rotation, expand=True))
    except av.FFmpegError as error:
        raise UndecodableError(f"{file}: the video cannot be decoded ({error.strerror})") from error


def video_bytes(frames: Iterable[Frame]) -> bytes:
    """Return an MP4 file that shows each frame at its time."""
    import av

    buffer, tick = io.BytesIO(), Fraction(1, _TICKS_A_SECOND)
    with av.open(buffer, "w", "mp4") as video:
        stream, last = video.add_stream("h264", time_base=tick), -1
        for frame in frames:
            if last < 0:
                stream.width, stream.height = (side + side % 2 for side in frame.image.size)  # as H.264 needs
            encoded = av.VideoFrame.from_image(frame.image)
            last = max(round(frame.seconds * _TICKS_A_SECOND), last + 1)
            encoded.pts, encoded.time_base = last, tick
            video.mux(stream.encode(encoded))
        video.mux(stream.encode())
    return buffer.getvalue()
