"""The packages that a light install lacks."""

from collections.abc import Sequence
from importlib.util import find_spec

from unidist.errors import InputError

_FROM_RESULT_FILES = "To learn a label space without it, give `predictions` in the config."


def require_packages(packages: Sequence[str], alternative: str = _FROM_RESULT_FILES) -> None:
    if missing := missing_packages(packages):
        raise InputError(
            f"This step needs {missing[0]}, which is not installed. `make setup` in a checkout installs "
            f"everything, and docs/install.md there has other ways. {alternative}"
        )


def missing_packages(packages: Sequence[str]) -> list[str]:
    return [package for package in packages if not _is_installed(package)]


def _is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ImportError:
        return False
