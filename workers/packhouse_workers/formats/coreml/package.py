"""Saves a MIL program as an .mlpackage whose bytes depend on nothing but the program."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import coremltools as ct
from coremltools.converters.mil.converter import (
    ConverterRegistry,
    _reset_conversion_state,
    mil_convert_to_proto,
)

from packhouse_workers.formats.coreml.features import write_shapes
from packhouse_workers.formats.coreml.palette_scales import move_palette_scales

# Folding, fusing and the choice of precision are done before MIL, so few of the usual passes are left.
_PASSES = [
    "common::dead_code_elimination",
    "common::noop_elimination",
    "common::add_conv_transpose_output_shape",
    "common::merge_consecutive_transposes",
    "common::fuse_transpose_matmul",
    "common::dedup_op_and_var_names",
    "common::canonicalize_inplace_pattern",
    "common::prefer_state_in_downstream",
]
_DATA = "com.apple.CoreML"
_OWN_FIELDS = {
    "author": "author",
    "license": "license",
    "description": "shortDescription",
    "version": "versionString",
}


def opset(min_os: str) -> Any:
    return ct.target[min_os.replace("ios", "iOS")]


def weights_folder(path: Path) -> Path:
    return path / "Data" / _DATA / "weights"


def read_spec(path: Path) -> Any:
    return ct.proto.Model_pb2.Model.FromString((path / "Data" / _DATA / "model.mlmodel").read_bytes())


def restart_names() -> None:
    """The builder numbers its operators from where the last program ended, which would show in the bytes."""
    _reset_conversion_state()


def serialize(program: Any, opset: Any, path: Path, classifier: Any = None) -> Any:
    """Writes the weights, and gives the model's spec."""
    weights_folder(path).mkdir(parents=True)
    move_palette_scales(program)
    spec, _ = mil_convert_to_proto(
        program,
        "milinternal",
        "mlprogram",
        ConverterRegistry,
        main_pipeline=ct.PassPipeline(_PASSES, "packhouse"),
        weights_dir=str(weights_folder(path)),
        specification_version=opset,
        classifier_config=classifier,
    )
    described = {each.name: each for each in spec.description.functions}
    for name, function in program.functions.items():
        write_shapes(described.get(name, spec.description), function.input_types or ())
    return spec


def save(spec: Any, path: Path, metadata: Mapping[str, str]) -> None:
    described = spec.description.metadata
    described.userDefined.clear()
    described.userDefined["com.github.apple.coremltools.version"] = ct.__version__
    for key, text in metadata.items():
        if key in _OWN_FIELDS:
            setattr(described, _OWN_FIELDS[key], text)
        else:
            described.userDefined[key] = text
    (path / "Data" / _DATA / "model.mlmodel").write_bytes(spec.SerializeToString(deterministic=True))

    items = {"model.mlmodel": "CoreML Model Specification"}
    if any(weights_folder(path).iterdir()):
        items["weights"] = "CoreML Model Weights"
    else:
        weights_folder(path).rmdir()  # An empty folder would not survive git or a zip.
    entries = {
        str(uuid.uuid5(uuid.NAMESPACE_OID, name)).upper(): {
            "author": _DATA, "description": description, "name": name, "path": f"{_DATA}/{name}",
        }
        for name, description in items.items()
    }  # fmt: skip
    manifest = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": entries,
        "rootModelIdentifier": next(iter(entries)),
    }
    (path / "Manifest.json").write_text(json.dumps(manifest, indent=4) + "\n", encoding="utf-8")
