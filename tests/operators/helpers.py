"""Runs `packhouse ops` in this process, and makes the small files that its tests need."""

import json
import warnings
from typing import NamedTuple

import yaml
from typer.testing import CliRunner

from packhouse.cli import app
from packhouse_shared.errors import PackhouseError
from tests.support.samples import SAMPLES

OP_LISTS = SAMPLES / "op_lists"


class Result(NamedTuple):
    text: str

    def json(self):
        return json.JSONDecoder().raw_decode(self.text)[0]


def ops(*arguments, expect=0):
    result = CliRunner().invoke(app, ["ops", *map(str, arguments)])
    error = result.exception
    if isinstance(error, PackhouseError):
        assert error.exit_code == expect, error
        return Result(str(error))
    if error and not isinstance(error, SystemExit):
        raise error
    assert result.exit_code == expect, result.output
    return Result(result.stdout + result.stderr)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(data if isinstance(data, str) else yaml.safe_dump(data))
    return path


def load(path):
    return yaml.load(path.read_text(), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def described(path, runtime, operators, **facts):
    """A package, as `ops list --json` describes it."""
    return write(path, json.dumps({"format": runtime, "operators": operators, **facts}, ensure_ascii=False))


def missing(*arguments):
    """The kind and name of all that `ops check` misses."""
    verdicts = ops("check", *arguments, "--json", expect=1).json()["verdicts"]
    return {(item["kind"], item["name"]) for verdict in verdicts for item in verdict["missing"]}


def without(list_file, operator, path):
    data = load(list_file)
    del data["operators"][operator]
    return write(path, data)


def save_ptl(module, path, **options):
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(module.eval())._save_for_lite_interpreter(str(path), **options)
    return path
