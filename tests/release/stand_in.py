"""A builder that makes, in no time, whatever a config's `metadata` describes."""

import hashlib
import json
import shutil

import yaml

from packhouse.release.file import load_release
from packhouse.release.local import check_locally
from packhouse_shared.hashing import hash_files, hash_path, size_of
from packhouse_shared.manifest import Failure, Package, TargetResult, Verification
from packhouse_shared.workflow import assemble

TENSOR = {"name": "x", "dtype": "float32", "shape": [1, 8]}
_FORWARD = {"name": "forward", "inputs": [TENSOR], "outputs": [TENSOR]}
_SUFFIXES = {"coreml": ".mlpackage", "executorch": ".pte", "lite": ".ptl"}
_BACKENDS = {"xnnpack": ["XnnpackBackend"], "coreml": ["CoreMLBackend"]}


def build(loaded, out):
    config, facts = loaded.config, json.loads(loaded.config.metadata["facts"])
    results = []
    for target in config.targets:
        if "refusal" in facts:
            results.append(
                TargetResult(failure=Failure(target=target.name, stage="convert", message=facts["refusal"]))
            )
            continue
        path = f"{target.name}/Model{_SUFFIXES[target.format]}"
        file = out / path / "Data/weights.bin" if target.format == "coreml" else out / path
        file.parent.mkdir(parents=True)
        file.write_bytes(
            hashlib.shake_128(f"{config.name} {config.version} {path}".encode()).digest(
                facts.get("size", 1000)
            )
        )
        if "assets" in facts:
            shutil.copytree(facts["assets"], out / target.name / "assets")
        assets = hash_files(out / target.name / "assets")
        backend = getattr(target, "backend", None)
        verified = {"passed": True, "psnr_db": 50, "level": "host", "inputs": "generated", "samples": 8}
        package = Package(
            target=target.name,
            format=target.format,
            path=path,
            sha256=hash_path(out / path),
            size_bytes=size_of(out / path),
            verification=Verification(**verified | facts.get("verification", {})),
            methods=facts.get("methods", [_FORWARD | facts.get("method", {})]),
            operators=["relu"] if target.format == "coreml" else facts.get("operators", ["aten::relu.out"]),
            backends=_BACKENDS.get(backend, []),
            details={"min_os": target.min_os or "ios17"} if "coreml" in (target.format, backend) else {},
            files={f"{target.name}/assets/{name}": sha256 for name, sha256 in assets.items()},
            compression=target.compression,
            warnings=facts.get("package_warnings", []),
        )
        results.append(TargetResult(package=package))
    manifest = assemble(config, None, results)
    manifest.tools = {"executorch": "1.4.1"}
    manifest.warnings = facts.get("warnings", [])
    return manifest


class Project:
    """An app's checkout."""

    def __init__(self, folder):
        self.folder, self.lock = folder, folder / "packhouse.lock"
        self._count = 0

    def write(self, data, name=None):
        self._count += 1
        path = self.folder / (name or f"file{self._count}.yaml")
        path.write_text(yaml.safe_dump(data, allow_unicode=True, sort_keys=False), encoding="utf-8")
        return path.name

    def model(self, name="sentiment", version=1, targets=("executorch",), **facts):
        config = {
            "name": name,
            "version": version,
            "source": {"huggingface": "org/model"},
            "targets": list(targets),
        }
        return self.write(config | {"metadata": {"facts": json.dumps(facts)}})

    def app_build(self, name, *operators, **facts):
        flags = {"is_root_operator": True, "is_used_for_training": False, "include_all_overloads": False}
        listed = self.write({"operators": {operator: dict(flags) for operator in operators}})
        return {"build": name, "format": "executorch", "operators": listed} | facts

    def release(self, *models, **keys):
        return self.folder / self.write({"app": "notes", "models": list(models)} | keys, "release.yaml")

    def check(self, *models, **keys):
        outcome = check_locally(load_release(self.release(*models, **keys)), self.lock, build)
        outcome.save(self.lock)
        return outcome.verdict


def blockers(verdict):
    assert verdict.passed == (not verdict.blockers)
    return [(finding.outcome, finding.title) for finding in verdict.blockers]


def snapshot(folder):
    """Enough about each file to see that it was left alone."""
    files = (file for file in folder.rglob("*") if file.is_file() and ".packhouse" not in file.parts)
    return {
        file.relative_to(folder).as_posix(): (file.read_bytes(), file.stat().st_ino, file.stat().st_mtime_ns)
        for file in files
    }
