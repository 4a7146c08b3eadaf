"""Detections, drawn on their image."""

import io
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageColor, ImageDraw, ImageFont

from unidist.data.masks import decoded

Drawn = tuple[str, float, Sequence[float], Mapping[str, Any] | None]  # name, score, xywh and COCO's run lengths


def draw_detections(picture: Image.Image, detections: Sequence[Drawn]) -> Image.Image:
    """They come best first, and the best is drawn on top. A class has the same colour everywhere."""
    canvas, line = picture.copy(), max(round(max(picture.size) / 300), 1)
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(max(7 * line, 9))
    for name, score, (x, y, width, height), mask in reversed(detections):
        colour = ImageColor.getrgb(f"hsv({zlib.crc32(name.encode()) % 360}, 70%, 100%)")
        if mask is not None:
            canvas.paste(colour, mask=Image.fromarray(decoded([mask["counts"].encode()], *picture.size)[0] * 100))
        pen.rectangle((x, y, x + width, y + height), outline=colour, width=line)
        text = f"{' '.join(name.split())} {score:.2f}"
        place = (x, max(y - pen.textbbox((0, 0), text, font)[3], 0))
        pen.rectangle(pen.textbbox(place, text, font), colour)
        pen.text(place, text, "black", font)
    return canvas


def jpeg_bytes(picture: Image.Image, quality: int = 90) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()
