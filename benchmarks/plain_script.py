"""One variant by the recipe in its tool's documentation: the baseline of build_speed.py. It verifies nothing.

python benchmarks/plain_script.py MODEL_ID VARIANT OUT
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers


class FirstOutputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs, return_dict=False)


def load(model_id: str) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(model_id).architectures[0])
    model = kind.from_pretrained(model_id)
    if model.main_input_name == "pixel_values":
        return FirstOutputs(model).eval(), (torch.randn(1, 3, 224, 224),)
    return FirstOutputs(model).eval(), (torch.randint(1000, (1, 128)), torch.ones(1, 128, dtype=torch.int64))


def core_ml(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], scheme: str, out: Path) -> None:
    import coremltools as ct
    from coremltools.optimize import coreml as optimize

    program = torch.export.export(model, inputs).run_decompositions({})
    converted = ct.convert(program, minimum_deployment_target=ct.target.iOS17)
    if scheme == "int8":
        config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig())
        converted = optimize.linear_quantize_weights(converted, config)
    elif scheme == "palette4":
        config = optimize.OptimizationConfig(optimize.OpPalettizerConfig(nbits=4))
        converted = optimize.palettize_weights(converted, config)
    converted.save(str(out / "model.mlpackage"))


def executorch(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], scheme: str, out: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(model, inputs)
    if scheme == "int8":
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        quantizer = xnnpack.XNNPACKQuantizer().set_global(
            xnnpack.get_symmetric_quantization_config(is_per_channel=True)
        )
        observed = prepare_pt2e(program.module(), quantizer)
        observed(*inputs)
        program = torch.export.export(convert_pt2e(observed), inputs)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    (out / "model.pte").write_bytes(lowered.buffer)


if __name__ == "__main__":
    format_name, scheme = sys.argv[2].split("-")
    with torch.no_grad():
        {"coreml": core_ml, "executorch": executorch}[format_name](
            *load(sys.argv[1]), scheme, Path(sys.argv[3])
        )
