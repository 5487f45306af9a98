"""Names a build of the package by its contents, alike in a checkout and in an installed wheel.

A notebook's first cell runs this module to learn which build is installed, before it can trust the
package's dependencies, so it uses the standard library alone.
"""

import hashlib
from pathlib import Path


def fingerprint(package: Path) -> str:
    return digest(package_files(package))


def package_files(package: Path) -> dict[str, Path]:
    """The package's files, and the recordings that ship with it, by their names in a wheel."""
    files = _files(package)
    if _is_checkout(package):  # which keeps the recordings outside the package
        recordings = _files(package.parents[1] / "assets" / "recordings")
        files |= {f"recordings/{name}": path for name, path in recordings.items()}
    return files


def digest(files: dict[str, Path]) -> str:
    whole = hashlib.sha256()
    for name in sorted(files):
        whole.update(name.encode() + hashlib.sha256(files[name].read_bytes()).digest())
    return whole.hexdigest()[:16]


def _is_checkout(package: Path) -> bool:
    return package.parent.name == "kernels"


def _files(folder: Path) -> dict[str, Path]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        name.as_posix(): folder / name
        for name in names
        if not any(part.startswith(".") or part == "__pycache__" for part in name.parts)
    }


if __name__ == "__main__":
    installed = Path(__file__).parents[1]
    print("checkout" if _is_checkout(installed) else fingerprint(installed))
