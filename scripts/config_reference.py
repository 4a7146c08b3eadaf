"""Write docs/config.md's tables from the config's types. A test holds the page to this."""

import json
import re
import types
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from unidist.config import Config
from unidist.uml.config import SweepConfig

PAGE = Path(__file__).parents[1] / "docs/config.md"
MARK = "<!-- The rest is written by scripts/config_reference.py. -->\n"
_WORDS = {"bool": "`true`, `false`", "int": "integer", "float": "number", "str": "text", "Location": "path"}


def _section_of(kind: Any) -> type[BaseModel] | None:
    return next((own for own in (kind, *get_args(kind)) if isinstance(own, type) and issubclass(own, BaseModel)), None)


def _values(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _values(parts[0])
    if origin is Literal:
        return ", ".join(f"`{own}`" for own in parts)
    if origin in (Union, types.UnionType):
        return ", ".join(_values(own) for own in parts if own is not type(None))
    return {tuple: "list", dict: "mapping"}.get(origin) or _WORDS.get(kind.__name__, "mapping")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    value = field.get_default(call_default_factory=True)
    is_shown = value not in (None, (), {}) and not isinstance(value, BaseModel)
    return f"`{json.dumps(value).replace(chr(34), '')}`" if is_shown else ""


def _tables(model: type[BaseModel], title: str, path: str, seen: set[object]) -> list[str]:
    """A setting that an earlier table has is not listed again."""
    rows, inner, repeated = [], [], []
    for name, field in model.model_fields.items():
        key, text = field.alias or name, re.sub(r"\s+", " ", field.description or "")
        if (name, text) in seen and text:
            repeated.append(f"`{key}`")
            continue
        seen.add((name, text))
        section = _section_of(field.annotation)
        if text or section is None:
            rows.append(f"| `{key}` | {_values(field.annotation)} | {_default(field)} | {text or 'UNDESCRIBED'} |")
        if section is not None and section not in seen:
            seen.add(section)
            place = f"{path}{key}{'.<name>' * (get_origin(field.annotation) is dict)}"
            inner.append((section, place))
    tables = [title, *([f"Also {', '.join(repeated)}, as above."] if repeated else [])]
    tables.append("\n".join(["| key | values | default | meaning |", "|---|---|---|---|", *rows]))
    return tables + [own for section, place in inner for own in _tables(section, f"### `{place}`", f"{place}.", seen)]


def page() -> str:
    seen: set[object] = set()
    parts = _tables(Config, "## A detection run", "", seen) + _tables(SweepConfig, "## A sweep", "", seen)
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
