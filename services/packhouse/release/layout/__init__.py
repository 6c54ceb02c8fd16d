"""Where a lock's files go: a Swift package and an Android library module, each with its operator lists."""

from packhouse.release.layout import android, swift
from packhouse.release.layout.entries import Tree, entries
from packhouse_shared.formats import FORMATS
from packhouse_shared.operators.app import app_files, select
from packhouse_shared.release.pinned import Lock


def lay_out(lock: Lock) -> Tree:
    tree: Tree = {}
    for platform, min_os in lock.platforms.items():
        carried = entries(lock.on(platform))
        files = (swift if platform == "ios" else android).files(lock.app, min_os, carried)
        packages = (entry.package for entry in carried)
        if needs := [each.requirements() for each in packages if not FORMATS[each.format].is_in_system]:
            files |= {f"operators/{path}": text for path, text in app_files(select(needs), needs).items()}
        tree |= {f"{platform}/{path}": content for path, content in files.items()}
    return tree
