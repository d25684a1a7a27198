"""Unpacks a captured tree that may have come from anyone."""

import os
import shutil
import tarfile
import zlib

from hwmon.collectors.sample import printable
from hwmon.model.errors import UserError

MAX_ENTRIES = 200_000
MAX_BYTES = 256 << 20


def unpack(path: str, directory: str) -> None:
    directory = os.path.realpath(directory)
    try:
        with tarfile.open(path) as archive:
            links = _unpack_files(archive, directory)
        # Links are made last, so that nothing is ever written through one.
        for place, target in links:
            if os.path.realpath(os.path.dirname(place)) == os.path.dirname(place):
                os.makedirs(os.path.dirname(place), exist_ok=True)
                os.symlink(target, place)
        for place, _ in links:
            if os.path.islink(place) and not (os.path.realpath(place) + "/").startswith(
                directory + "/"
            ):
                raise UserError(
                    f"the link {printable(place[len(directory) :])} leads out of the tree"
                )
    except (tarfile.TarError, EOFError, zlib.error, ValueError, RecursionError):
        raise UserError(f"{path} is neither a directory nor a whole tar archive") from None
    except (OSError, UserError) as error:
        raise UserError(
            f"cannot unpack {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _unpack_files(archive: tarfile.TarFile, directory: str) -> list[tuple[str, str]]:
    links, total = [], 0
    for count, entry in enumerate(archive):
        total += entry.size
        if count > MAX_ENTRIES or total > MAX_BYTES:
            raise UserError(f"it has more than {MAX_ENTRIES:,} entries or {MAX_BYTES >> 20} MiB")
        place = os.path.normpath(os.path.join(directory, entry.name))
        if not (place + "/").startswith(directory + "/"):
            raise UserError(f"{printable(entry.name)} lies outside the tree")
        if entry.issym():
            links.append((place, entry.linkname))
        elif entry.isdir():
            os.makedirs(place, exist_ok=True)
        elif entry.isfile() and (source := archive.extractfile(entry)):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            with open(place, "wb") as file:
                shutil.copyfileobj(source, file)
    return links
