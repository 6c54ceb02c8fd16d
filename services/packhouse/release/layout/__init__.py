"""Where a lock's files go: a Swift package and an Android library module, each with its operator lists."""

from collections.abc import Callable
from functools import partial

from packhouse.release.layout import android, swift
from packhouse.release.layout.entries import Entry, Tree, entries
from packhouse.release.pinned import Lock
from packhouse_shared.formats import FORMATS
from packhouse_shared.operators.app import app_files, select
from packhouse_shared.rest import Blob

# Gives the bytes of a pinned file, given its path in the tree. The generated code is made from a few of them.
PinnedReader = Callable[[str, Blob], bytes]


def lay_out(lock: Lock, read: PinnedReader) -> Tree:
    tree: Tree = {}
    for platform, min_os in lock.platforms.items():
        carried, module = entries(lock.on(platform)), swift if platform == "ios" else android
        folder = module.models_folder(lock.app)
        files = module.files(lock.app, min_os, carried, partial(_read_beside, read, f"{platform}/{folder}"))
        for entry in carried:
            files |= entry.files(folder)
        packages = (entry.package for entry in carried)
        if needs := [each.requirements() for each in packages if not FORMATS[each.format].is_in_system]:
            files |= {f"operators/{path}": text for path, text in app_files(select(needs), needs).items()}
        tree |= {f"{platform}/{path}": content for path, content in files.items()}
    return tree


def _read_beside(read: PinnedReader, folder: str, entry: Entry, path: str) -> bytes:
    return read(f"{folder}/{entry.folder}/{path}", entry.package.shipped_files()[path])
