"""The folder that a capture fills. It holds no path of the machine, so it can move between workers."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from packhouse_shared.errors import Cause
from packhouse_shared.manifest import CapturedMethod
from packhouse_shared.task_file import TokenizerRecord


class SampleInfo(BaseModel):
    real: bool
    # A conversion may learn from it, and then it is left out of verification.
    calibration: bool
    # For a stateful method: this step starts from the initial state, not from the step before.
    fresh: bool = True
    # The true class of each row of an output, by the output's name.
    labels: dict[str, list[int]] = {}
    # A real sample again, cut or repeated to another flexible size.
    resized: bool = False
    # The inputs of a real sample that were generated, as the samples lack them.
    made_up: list[str] = []
    # The config lets this noise judge compression.
    accepted: bool = False


class CaptureIndex(BaseModel):
    methods: list[CapturedMethod]
    samples: dict[str, list[SampleInfo]]
    # The classes of the first output's last axis.
    labels: list[str] = []
    # The real samples are packhouse's own.
    is_stock: bool = False
    tokenizer: TokenizerRecord | None = None
    # The colour layout of each image input, by its name.
    images: dict[str, str] = {}
    # Why a method of a TorchScript source has no exported graph.
    export_causes: list[Cause] = []
    warnings: list[str] = []

    def verified_on(self, method: str, calibrated: bool, lossy: bool) -> dict[int, SampleInfo]:
        """By number. Noise beside real samples would raise the peak, and so hide what compression loses."""
        infos = self.samples[method]
        only_real = lossy and any(info.real for info in infos)
        return {
            number: info
            for number, info in enumerate(infos)
            if not (calibrated and info.calibration) and (info.real or not only_real)
        }


@dataclass(frozen=True)
class CaptureFolder:
    path: Path

    @property
    def index_file(self) -> Path:
        return self.path / "index.json"

    @property
    def digest_file(self) -> Path:
        """The hash of the other files."""
        return self.path / "digest"

    @property
    def script(self) -> Path:
        """Exists only where the source is a TorchScript file."""
        return self.path / "script.pt"

    @property
    def package(self) -> Path:
        """Exists only where the source is a Core ML package."""
        return self.path / "source.mlpackage"

    @property
    def assets(self) -> Path:
        return self.path / "assets"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    def program(self, method: str) -> Path:
        return self.path / f"{method}.graph"

    def inputs(self, method: str, index: int) -> Path:
        return self.samples / f"{method}-{index}-inputs.npz"

    def outputs(self, method: str, index: int) -> Path:
        return self.samples / f"{method}-{index}-outputs.npz"

    def read_index(self) -> CaptureIndex:
        return CaptureIndex.model_validate_json(self.index_file.read_bytes())
