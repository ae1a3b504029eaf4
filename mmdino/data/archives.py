"""Unpack a zip of data, and notice later that the zip has changed."""

import hashlib
import json
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile, ZipInfo

from mmdino.errors import InputError, some
from mmdino.utils.files import relative_path

ORIGIN = ".unpacked_from.json"
MOST_BYTES, MOST_ENTRIES = 50 << 30, 2_000_000
UTF8_FLAG, ENCRYPTED_FLAG = 0x800, 0x1


@contextmanager
def _opened(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise InputError(f"Cannot unpack {file}: {error}.") from error


def _digest(archive: ZipFile) -> str:
    """Of the content, which the zip's index gives without reading it."""
    entries = sorted((entry.filename, entry.file_size, entry.CRC) for entry in archive.infolist())
    return hashlib.sha256(ascii(entries).encode()).hexdigest()[:8]


def _name(entry: ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and PowerShell writes backslashes."""
    name = entry.filename
    if not entry.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _checked_files(file: Path, archive: ZipFile) -> dict[str, ZipInfo]:
    entries = archive.infolist()
    if len(entries) > MOST_ENTRIES or sum(entry.file_size for entry in entries) > MOST_BYTES:
        raise InputError(
            f"{file} passes the limit of {MOST_BYTES >> 30} GB unpacked, or of {MOST_ENTRIES:,} "
            "entries. If you trust it, unpack it yourself and name the folder."
        )
    files: dict[str, ZipInfo] = {}
    faults: dict[str, list[str]] = {}
    for entry in entries:
        name = _name(entry)
        parts = name.split("/")
        if ".." in parts or not parts[0] or PureWindowsPath(name).drive:
            fault = "lead out of its folder"
        elif stat.S_ISLNK(entry.external_attr >> 16):
            fault = "are links"
        elif entry.flag_bits & ENCRYPTED_FLAG:
            fault = "need a password"
        elif name.endswith("/") or parts[0] == "__MACOSX":
            continue
        elif files.setdefault(name, entry).CRC != entry.CRC:
            fault = "differ, and have one name"
        else:
            continue
        faults.setdefault(fault, []).append(name)
    if faults:
        problems = [f"Entries {fault}: {some(names)}." for fault, names in faults.items()]
        raise InputError.of_all(f"{file} is refused:", problems)
    return files


def unpack(file: Path, parent: Path) -> tuple[Path, bool]:
    """Into a folder of `parent`, whole or not at all. Returns it, and whether it is new.

    Its name follows the zip's content. So another export never replaces labels that were
    corrected in the folder, and the same one finds them again. A lone folder around all the
    files is left out.
    """
    with _opened(file) as archive:
        files, digest = _checked_files(file, archive), _digest(archive)
        folder = parent / f"{file.stem}_{digest}"
        if folder.exists():
            return folder, False
        parent.mkdir(parents=True, exist_ok=True)
        size = sum(entry.file_size for entry in files.values())
        if size > shutil.disk_usage(parent).free:
            raise InputError(f"{file} unpacks to {size / 2**30:.1f} GB, more than {parent} has.")
        tops = {name.partition("/")[0] + "/" * ("/" in name) for name in files}
        wrapper = min(tops) if len(tops) == 1 and min(tops).endswith("/") else ""
        with TemporaryDirectory(dir=parent, prefix=".") as staging:
            new = Path(staging, "new")
            new.mkdir()
            for name, entry in files.items():
                entry.filename = name.removeprefix(wrapper)
                archive.extract(entry, new)  # which stops at the size that the index states
            origin = {"zip": [relative_path(file, folder), str(file)], "digest": digest}
            (new / ORIGIN).write_text(json.dumps(origin))
            new.rename(folder)
    return folder, True


def check_origin(annotations: str) -> None:
    """Stop if they were unpacked from a zip that has since been replaced by another export."""
    path = Path(annotations).absolute()
    record = next((f / ORIGIN for f in (path, *path.parents) if (f / ORIGIN).is_file()), None)
    if record is None:
        return
    origin = json.loads(record.read_bytes())
    for file in [f for name in origin["zip"] if (f := record.parent / name).is_file()][:1]:
        with _opened(file) as archive:
            if _digest(archive) != origin["digest"]:
                raise InputError(
                    f"{file.resolve()} has changed since it was unpacked to {record.parent}. Run "
                    f"`mmdino init` on it again, with --force. To keep to the old data, delete "
                    f"{record}."
                )
