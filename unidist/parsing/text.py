"""Text and YAML files, as editors really save them."""

import codecs
from collections.abc import Iterator
from typing import Any

import yaml

from unidist.errors import InputError
from unidist.storage.location import Location

DEEPEST_NESTING = 100
CHUNK_BYTES = 1 << 24

_MOST_YAML_VALUES = 1_000_000  # with aliases written out
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode_text(data: bytes, source: Location) -> str:
    try:
        return data.decode("utf-16" if data.startswith(_UTF16_MARKS) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from error


def read_text(source: Location) -> str:
    return decode_text(source.read(), source)


def utf8_bytes(source: Location) -> bytes:
    """For large files: one without a byte-order mark is not decoded."""
    data = source.read()
    return decode_text(data, source).encode() if data.startswith((codecs.BOM_UTF8, *_UTF16_MARKS)) else data


def utf8_chunks(source: Location) -> Iterator[bytes]:
    """For files that should not be in memory at once."""
    chunk, start = source.read(CHUNK_BYTES), CHUNK_BYTES
    if chunk.startswith(_UTF16_MARKS):
        yield utf8_bytes(source)
        return
    yield chunk.removeprefix(codecs.BOM_UTF8)
    while len(chunk) == CHUNK_BYTES and (chunk := source.read(CHUNK_BYTES, start)):
        yield chunk
        start += CHUNK_BYTES


def read_lines(source: Location) -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, each with its number."""
    lines = enumerate(read_text(source).splitlines(), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def parse_number(text: str) -> float:
    """Parse a number written with a decimal point or a decimal comma. Raises `ValueError`."""
    return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that a class called `no` or `007` keeps its name; pydantic converts."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._depth = 0
        self._sizes: dict[int, float] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """A few lines of aliases can stand for billions of values, or for a circle."""
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > DEEPEST_NESTING:
            raise yaml.MarkedYAMLError(problem=f"it is nested over {DEEPEST_NESTING} deep", problem_mark=mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            inner = [] if isinstance(node, yaml.ScalarNode) else node.value
            children = [part for pair in inner for part in pair] if isinstance(node, yaml.MappingNode) else inner
            self._sizes[id(node)] = 1 + sum(self._sizes[id(child)] for child in children)
        if self._sizes.get(id(node), float("inf")) > _MOST_YAML_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it expands to over {_MOST_YAML_VALUES:,} values", problem_mark=mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


def parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: this is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: this is not valid YAML: {error}.") from error
