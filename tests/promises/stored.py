"""What the tests of both releases share."""

from tests.support import contents


def as_written_today(folder):
    """The files of a folder, with the one difference that is meant: a label space's format is now always 2."""
    files = contents(folder)
    spaces = [name for name in files if name.endswith("label_space.json") and not name.startswith("stages/")]
    return files | {name: files[name].replace(b'"format": 1,', b'"format": 2,', 1) for name in spaces}
