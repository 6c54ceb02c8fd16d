"""Captures, converts and verifies small models in this process, with a build's own stages."""

import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path

from packhouse_shared.config import BuildConfig
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import hash_path, size_of
from packhouse_shared.manifest import GateResult, Verification
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.ir.converted import Converted
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.stages import capture as capturing
from packhouse_workers.stages import convert as converting
from packhouse_workers.stages import verify as verifying
from packhouse_workers.verify.gates import Measured, apply_gates

MODELS = Path(__file__).parent / "models.py"


@dataclass
class Built:
    path: Path
    converted: Converted
    verification: Verification
    gates: list[GateResult]

    @property
    def size(self):
        return size_of(self.path)

    @property
    def sha256(self):
        return hash_path(self.path)

    @property
    def passed(self):
        return all(gate.passed for gate in self.gates)


class Captured:
    """`source` is a config's, or the name of a function in models.py."""

    def __init__(self, folder, source, model_folder=None, **keys):
        source = {"python": f"{MODELS}:{source}"} if isinstance(source, str) else source
        self._keys = {"name": "m", "source": source, "targets": ["coreml"], "samples": "generated", **keys}
        self._numbers = itertools.count()
        self.folder = CaptureFolder(folder / "capture")
        self.folder.path.mkdir()
        config = BuildConfig.model_validate(self._keys).to_json()
        with contextlib.chdir(self.folder.path):
            result = capturing.capture(config, str(folder), model_folder and str(model_folder))
        self.index = CaptureIndex.model_validate(result)
        self.folder.index_file.write_text(self.index.model_dump_json())

    def build(self, format, diagnose=False, **keys):
        config = BuildConfig.model_validate(self._keys | {"targets": [{"format": format, **keys}]})
        (target,), capture = config.targets, str(self.folder.path)
        path = self.folder.path.parent / f"out{next(self._numbers)}" / f"M{FORMATS[format].suffix}"
        path.parent.mkdir()
        converted = Converted(
            **converting.convert(
                config.to_json(), target.name, capture, str(path), list(Remedy) if diagnose else []
            )
        )
        measured = Measured(
            **verifying.verify(str(path), format, capture, converted.calibrated, target.is_lossy)
        )
        assert not measured.error, measured.error
        gates = apply_gates(measured, size_of(path), config.gates_for(target), bool(self.index.labels))
        return Built(path, converted, measured.verification, gates)
