"""One variant by the recipe in its tool's documentation: the baseline of the speed benchmarks.

python benchmarks/plain_script.py MODEL_ID VARIANT OUT
"""

import os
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
    model = kind.from_pretrained(model_id, dtype=torch.float32)
    torch.manual_seed(0)
    if model.main_input_name == "input_features":
        return FirstOutputs(model.get_encoder()).eval(), (torch.rand(1, 80, 3000) * 2 - 1,)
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

        is_dynamic = any(isinstance(each, torch.nn.LayerNorm) for each in model.modules())
        quantizer = xnnpack.XNNPACKQuantizer().set_global(
            xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
        )
        if is_dynamic:  # Or it turns the indices of a mask into floats, and fails.
            quantizer.transform_for_annotation = lambda unchanged: unchanged
        observed = prepare_pt2e(program.module(), quantizer)
        observed(*inputs)
        program = torch.export.export(convert_pt2e(observed), inputs)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    (out / "model.pte").write_bytes(lowered.buffer)


def onnx(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], scheme: str, out: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort

    file = out / "model.onnx"
    torch.onnx.export(model, inputs, file, external_data=False)
    if scheme == "int8":
        from onnxruntime.quantization import QuantType, quant_pre_process, quantize_dynamic

        quant_pre_process(file, file, skip_symbolic_shape=True)
        quantize_dynamic(file, file, weight_type=QuantType.QInt8)
    convert_onnx_models_to_ort(file, out, [OptimizationStyle.Fixed], enable_type_reduction=True)


def litert(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], scheme: str, out: Path) -> None:
    from packhouse_workers.formats.litert.environment import activate

    activate()
    import litert_torch

    file = out / "model.tflite"
    litert_torch.convert(model, inputs).export(str(file))
    if scheme == "int8":
        from ai_edge_quantizer import quantizer, recipe

        file.write_bytes(
            quantizer.Quantizer(file.read_bytes(), recipe.dynamic_wi8_afp32()).quantize().quantized_model
        )


def core_ai(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], scheme: str, out: Path) -> None:
    from coreai_torch import TorchConverter, get_decomp_table

    if scheme == "int8":
        from coreai_opt.quantization import Quantizer, QuantizerConfig

        quantizer = Quantizer(model, QuantizerConfig.presets.w8())
        quantizer.prepare(inputs)
        model = quantizer.finalize()
    program = torch.export.export(model, inputs).run_decompositions(get_decomp_table())
    TorchConverter().add_exported_program(program).to_coreai().save_asset(out / "model.aimodel")


SCRIPTS = {"coreml": core_ml, "executorch": executorch, "onnx": onnx, "litert": litert, "coreai": core_ai}

if __name__ == "__main__":
    format_name, scheme = sys.argv[2].split("-")
    with torch.no_grad():
        SCRIPTS[format_name](*load(sys.argv[1]), scheme, Path(sys.argv[3]))
