"""Writes a file so that a failure or an interruption leaves the old one as it was."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def replacing(path: Path | str) -> Iterator[Path]:
    """Gives an empty file beside `path`, which takes its place if the block ends without error.

    A symbolic link stays, and the file behind it is replaced. The new file has the old one's mode.
    A place that cannot be written raises OSError before the block begins.
    """
    path = Path(path)
    if path.is_dir():
        raise _error(errno.EISDIR, path)
    if path.exists() and not path.is_file():  # a pipe or a device has no content to lose
        yield path
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise _error(errno.EACCES, path)
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _error(code: int, path: Path) -> OSError:
    return OSError(code, os.strerror(code), str(path))
