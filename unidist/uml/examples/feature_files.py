"""Features in NumPy's .npz and MATLAB's .mat files."""

import io
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unidist.errors import InputError
from unidist.storage import Location
from unidist.storage.listing import require_utf8, visible_files
from unidist.uml.examples.table import Examples, Texts

SUFFIXES = (".npz", ".mat")

_FEATURES = ("X", "features", "fts", "feas", "fea")
_CLASSES = ("y", "labels", "label", "classes", "gnd")
_DOMAINS = ("domains", "domain")


def read_features(source: Location, *, labelled: bool = True, apart: Sequence[Location] = ()) -> Examples:
    """Read a file, or all below a folder. A file that names no domains is one, called after the file."""
    files = {source.name: source}
    if source.is_folder():
        files = {name: source / name for name in visible_files(source, apart) if (source / name).suffix in SUFFIXES}
        if not files:
            raise InputError(f"{source}: there is no .npz or .mat file in this folder. Check the path.")
    parts = [_read_file(file, require_utf8(file.parent, name), labelled) for name, file in files.items()]
    for file, part in zip(files.values(), parts, strict=True):
        require_width(part, parts[0].features.shape[1], file, next(iter(files)))
    return Examples.concatenate(parts)


def require_width(examples: Examples, width: int, source: object, other: object) -> None:
    if examples.features.shape[1] != width:
        raise InputError(
            f"{source}: an example has {examples.features.shape[1]} features here, and {width} in {other}. "
            "Compute all features in the same way."
        )


def _read_file(file: Location, name: str, labelled: bool) -> Examples:
    arrays = _load(file)
    features = _features(_array(arrays, _FEATURES, file), file)
    count = len(features)
    classes = _texts(_array(arrays, _CLASSES, file), count, file, "class") if labelled else np.full(count, "")
    domains = np.full(count, posixpath.splitext(name)[0])
    if labelled and any(key.casefold() in _DOMAINS for key in arrays):
        given = _array(arrays, _DOMAINS, file)
        domains = _texts(given.ravel().repeat(count) if given.size == 1 else given, count, file, "domain")
    return Examples(features, classes, domains, np.array([f"{name}:{row}" for row in range(count)]))


def _load(file: Location) -> Mapping[str, Any]:
    if file.suffix not in SUFFIXES:
        raise InputError(f"{file}: this is neither a folder, nor an .npz or .mat file. Check the path.")
    data = io.BytesIO(file.read())
    try:
        if file.suffix == ".npz":
            return np.lib.npyio.NpzFile(data)  # lazy: a pickled array that we do not need does no harm
        from scipy.io import loadmat

        return {key: value for key, value in loadmat(data, spmatrix=False).items() if not key.startswith("__")}
    except NotImplementedError as error:
        raise InputError(f"{file}: MATLAB's format 7.3 is not supported. Save the file with '-v7'.") from error
    except Exception as error:  # A damaged file makes both readers raise many unrelated types.
        raise InputError(f"{file}: this is not a whole {file.suffix} file ({error}). Save it again.") from error


def _array(arrays: Mapping[str, Any], keys: Sequence[str], file: Location) -> NDArray[Any]:
    """Return the array under the first of `keys` that the file has, in upper or lower case."""
    present = {key.casefold(): key for key in arrays}
    key = next((present[key.casefold()] for key in keys if key.casefold() in present), None)
    if key is None:
        raise InputError(
            f"{file}: there is no array called {' or '.join(keys)}; it has {', '.join(arrays) or 'none'}. Rename one."
        )
    try:
        array = arrays[key]
    except Exception as error:  # as above
        raise InputError(f"{file}, {key}: cannot be read ({error}). Save it as plain numbers or text.") from error
    return array.toarray() if hasattr(array, "toarray") else np.asarray(array)


def _features(array: NDArray[Any], file: Location) -> NDArray[np.float32]:
    if array.ndim > 2 and array.size == array.shape[0] * max(array.shape[1:]):  # as after a network's pooling
        array = array.reshape(len(array), -1)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            f"{file}: the features should be numbers, a row for each example, and are {array.dtype} of "
            f"shape {array.shape}."
        )
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(array, np.float32)
    if len(broken := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        raise InputError(f"{file}, row {broken[0]} (from 0): a feature is NaN or infinite. Remove or mend the row.")
    return features


def _texts(array: NDArray[Any], count: int, file: Location, meaning: str) -> Texts:
    if array.size != count or count not in (*array.shape, 1):
        raise InputError(
            f"{file}: there are {count} rows of features, so there should be as many {meaning} names or numbers, and "
            f"their shape is {array.shape}. Give a row of features and one {meaning} for each example."
        )
    texts = [_text(value) for value in array.ravel().tolist()]
    if "" in texts:
        raise InputError(f"{file}, row {texts.index('')} (from 0): the {meaning} is missing. Remove or mend the row.")
    return np.array(texts)


def _text(value: object) -> str:
    """Return a name as text. MATLAB wraps that of a cell in an array, pads that of a matrix, and stores 1 as 1.0."""
    if isinstance(value, np.ndarray):
        return _text(value.item()) if value.size == 1 else ""
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return str(int(value) if value.is_integer() else value)
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
