"""Where a lock's files go: a Swift package and an Android library module, each with its operator lists."""

from packhouse.release.layout import android, swift
from packhouse.release.layout.entries import Tree, entries
from packhouse_shared.operators.app import app_files, select
from packhouse_shared.release.pinned import Lock


def lay_out(lock: Lock) -> Tree:
    tree: Tree = {}
    for platform, min_os in lock.platforms.items():
        carried = entries(lock.on(platform))
        files = (swift if platform == "ios" else android).files(lock.app, min_os, carried)
        if needs := [entry.package.requirements() for entry in carried if entry.package.format != "coreml"]:
            files |= {f"operators/{path}": text for path, text in app_files(select(needs), needs).items()}
        tree |= {f"{platform}/{path}": content for path, content in files.items()}
    return tree
