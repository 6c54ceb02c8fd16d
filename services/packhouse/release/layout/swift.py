"""A Swift package whose resources are the models."""

import re
from collections.abc import Sequence
from string import Template

from packhouse.release.layout.entries import NOTICE, Entry, Tree, lowest_level, words_of

_MANIFEST = Template("""\
// swift-tools-version:5.7
// $notice
import PackageDescription

let package = Package(
    name: "$module",
    platforms: [.iOS("$ios.0"), .macOS("$macos.0")],
    products: [.library(name: "$module", targets: ["$module"])],
    targets: [.target(name: "$module", resources: [.copy("Models")])]
)
""")

_SOURCE = Template("""\
// $notice
import Foundation

public struct BundledModel: Sendable {
    public let name: String
    public let version: String
    public let format: String
    public let sha256: String
    let directory: String
    let file: String

    /// Holds the package and the files that travel with it, such as a tokenizer's.
    public var folder: URL {
        Bundle.module.resourceURL!.appendingPathComponent("Models").appendingPathComponent(directory)
    }

    /// The .mlpackage, .pte or .ptl.
    public var url: URL { folder.appendingPathComponent(file) }

$constants

    public static let all: [BundledModel] = [$all]
}
""")

_CORE_ML = Template("""\
// $notice
import CoreML

extension BundledModel {
    /// Compiles a Core ML package on first use, which takes time: call it off the main thread.
    public func loadCoreML(configuration: MLModelConfiguration = MLModelConfiguration()) throws -> MLModel {
        let files = FileManager.default
        let caches = files.urls(for: .cachesDirectory, in: .userDomainMask)[0]
        let compiled = caches.appendingPathComponent(sha256 + ".mlmodelc")
        if !files.fileExists(atPath: compiled.path) {
            let made = try MLModel.compileModel(at: url)
            do {
                try files.moveItem(at: made, to: compiled)
            } catch CocoaError.fileWriteFileExists {
                try? files.removeItem(at: made)
            }
        }
        return try MLModel(contentsOf: compiled, configuration: configuration)
    }
}
""")


def literal(text: str) -> str:
    return '"' + re.sub(r"[^A-Za-z0-9 ._+-]", lambda mark: f"\\u{{{ord(mark[0]):x}}}", text) + '"'


def _identifier(entry: Entry) -> str:
    """The suffix keeps it clear of Swift's keywords, and of the type's own members."""
    return entry.words[0] + "".join(word.capitalize() for word in entry.words[1:]) + "Model"


def _constant(entry: Entry) -> str:
    model, package = entry.model, entry.package
    values = {
        "name": model.name,
        "version": model.version,
        "format": package.format,
        "sha256": package.sha256,
        "directory": entry.folder,
        "file": package.file_name,
    }
    arguments = ",\n".join(f"        {label}: {literal(value)}" for label, value in values.items())
    return f"    public static let {_identifier(entry)} = BundledModel(\n{arguments}\n    )"


def files(app: str, min_os: str | None, entries: Sequence[Entry]) -> Tree:
    module = "".join(word.capitalize() for word in words_of(app, "app")) + "Models"
    ios = lowest_level("ios", min_os, entries)
    # The macOS of the same year, which has the same Core ML. Before 11 they were 10.x.
    macos = ios if ios >= 26 else max(ios - 3, 11)
    sources = f"Sources/{module}"
    tree: Tree = {
        "Package.swift": _MANIFEST.substitute(notice=NOTICE, module=module, ios=ios, macos=macos),
        f"{sources}/BundledModel.swift": _SOURCE.substitute(
            notice=NOTICE,
            constants="\n\n".join(map(_constant, entries)),
            all=", ".join(map(_identifier, entries)),
        ),
    }
    if any(entry.package.format == "coreml" for entry in entries):
        tree[f"{sources}/BundledModel+CoreML.swift"] = _CORE_ML.substitute(notice=NOTICE)
    for entry in entries:
        tree |= entry.files(f"{sources}/Models")
    return tree
