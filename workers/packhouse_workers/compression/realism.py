"""Noise says little of what compression does to real data, so it judges only where the config asks."""

from packhouse_shared.errors import InputError
from packhouse_workers.ir.folder import CaptureIndex

_KINDS = "an .npz file, a folder of images or WAV files, or a .txt or .csv file of texts"


def check_realism(index: CaptureIndex) -> list[str]:
    """Gives a warning for each method whose noise was accepted."""
    warnings = []
    for number, (method, infos) in enumerate(index.samples.items()):
        key = f"methods.{method}.samples" if number else "samples"
        real = [info for info in infos if info.real]
        if any(info.accepted for info in infos):
            warnings.append(f"the compression of {method} was judged on generated inputs, as its config asks")
        elif not real:
            raise InputError(
                f"compression is judged only on realistic inputs, and {method} has none: give `{key}`, as "
                f"{_KINDS}; or write `{key}: generated` to accept noise, which may hide a loss of accuracy"
            )
        elif lacking := [name for info in real for name in info.made_up]:
            raise InputError(
                f"compression is judged only on realistic inputs, and `{key}` has no {lacking[0]!r}: give an "
                f".npz file with every input, or write `{key}: generated` to accept noise"
            )
    return warnings
