"""`packhouse init`: writes a config for a model."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from packhouse.cli import extras
from packhouse.cli.options import DEFAULT_CONFIG
from packhouse.cli.output import say
from packhouse.cli.paths import require_existing, require_folder
from packhouse.schemas import schema_text
from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse_shared.config import LoadedConfig

# Beside the config, so that the line holds for everyone who checks both out.
_SCHEMA_FILE = "packhouse.schema.json"
_HEADER = f"# yaml-language-server: $schema=./{_SCHEMA_FILE}\n"
_FOOTER = """\
# samples: samples.npz    # real inputs make verification mean more than generated ones
gates:
  min_psnr_db: 30
  # max_size: 100 MB
"""
_TASK_FOOTER = """\
# samples: samples    # a file of texts, or a folder of pictures or sounds, like those that your app will see
# gates: {max_size: 100 MB}
"""


def init(
    source: Annotated[
        str, typer.Argument(help="A Hugging Face id or folder, a model file, or file.py:function.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The config to write.")] = DEFAULT_CONFIG,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", help="An input that the source doesn't imply: x=1x3x224x224:float32."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="What the model is for, or `none`. By default what its class implies.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
) -> None:
    """Write a working config for a model, and beside it a schema for editors."""
    from packhouse_shared.config import BuildConfig, LoadedConfig
    from packhouse_shared.config.hub_address import read_hub_address
    from packhouse_shared.config.load import check_files
    from packhouse_shared.config.schema import validate
    from packhouse_shared.documents import Document

    if out.is_dir():
        raise InputError(f"--out {out} is a folder; give the config's name, as in {out / DEFAULT_CONFIG}")
    if out.exists() and not force:
        raise InputError(f"{out} exists; choose another --out, or pass --force")
    root = out.absolute().parent
    require_folder(root)
    source, revision = read_hub_address(source) or (source, None)
    origin = _source(source, root) | ({"revision": revision} if revision else {})
    head = {"name": _name(source), "version": "1", "source": origin}
    is_plain = (task or "").strip().lower() == "none"
    head |= {"task": task} if task and not is_plain else {}
    formats = ["coreml"] if source.rstrip("/").endswith(".mlpackage") else ["coreml", "executorch"]
    document = Document("init", head | {"targets": formats, "inputs": dict(map(_input, inputs or ()))})
    loaded = LoadedConfig(validate(document, BuildConfig), root, document)
    check_files(loaded)
    extras.require("worker", "init")
    root.mkdir(parents=True, exist_ok=True)

    found, settled = _settled(loaded, finds_task=not is_plain)
    head |= {"task": found} if found else {}
    footer = _TASK_FOOTER if found else _FOOTER
    out.write_text(_HEADER + _dump(head | settled) + _targets(formats) + footer, "utf-8")
    (root / _SCHEMA_FILE).write_text(schema_text("config"), encoding="utf-8")
    print(out)
    say(f"next: packhouse build {shlex.quote(str(out))} --out dist")


def _dump(data: dict[str, Any]) -> str:
    """With each list on one line."""
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    Dumper.add_representer(
        list, lambda self, items: self.represent_sequence("tag:yaml.org,2002:seq", items, True)
    )
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def _targets(formats: list[str]) -> str:
    # Indented, as editors complete keys better in such lists.
    return "targets:\n" + "".join(f"  - format: {each}\n" for each in formats)


def _name(source: str) -> str:
    from packhouse_shared.config.model_files import MODEL_SUFFIXES

    path = Path(re.sub(r"(?<=\.py):\w+$", "", source))
    name = path.stem if path.suffix in (".py", *MODEL_SUFFIXES) else path.name
    return re.sub(r"[^\w.+-]+", "-", name).strip(".+-")[:100] or "model"


def _source(source: str, root: Path) -> dict[str, str]:
    from packhouse_shared.config.files import is_hub_id
    from packhouse_shared.config.model_files import MODEL_SUFFIXES

    def relative(path: str) -> str:
        require_existing(Path(path))
        return os.path.relpath(path, root)

    script, _, function = source.rpartition(":")
    if not source.strip():
        raise InputError("name a Hugging Face id or folder, a model file, or file.py:function")
    if script.endswith(".py"):
        return {"python": f"{relative(script)}:{function}"}
    if source.endswith(".py"):
        raise InputError(f"name the function that returns the model too, as in {source}:build")
    if Path(source).suffix in MODEL_SUFFIXES or Path(source).is_file():
        return {"file": relative(source)}
    hub_id = source.rstrip("/")
    return {"huggingface": hub_id if is_hub_id(hub_id) and not Path(source).is_dir() else relative(source)}


def _input(text: str) -> tuple[str, dict[str, Any]]:
    match = re.fullmatch(r"(\w+)=([\d.x,]+)(?::(\w+))?", text.replace(" ", ""))
    if not match:
        raise InputError(f"--input {text}: write it as name=1x3x224x224, or name=1x128:int64")
    return match[1], {"shape": re.split("[x,]", match[2]), "dtype": match[3]}


def _settled(loaded: "LoadedConfig", finds_task: bool) -> tuple[str | None, dict[str, Any]]:
    from packhouse import local
    from packhouse.cli.progress import Progress
    from packhouse_workers.pipeline import Context
    from packhouse_workers.pipeline.capturing import outline

    with local.children() as children, Progress() as progress:
        try:
            found = outline(loaded.config, loaded.root, Context(children, progress.show), finds_task)
        except InputError as error:
            hint = ", as in --input name=1x3x224x224:float32" * error.message.endswith("shape and dtype")
            raise InputError(error.message + hint, error.causes) from None
    methods = {method: {"inputs": inputs} for method, inputs in found["inputs"].items()}
    if not methods:
        return found["task"], {}
    return found["task"], methods["forward"] if list(methods) == ["forward"] else {"methods": methods}
