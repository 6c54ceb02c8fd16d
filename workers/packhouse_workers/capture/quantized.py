"""Spells a quantized model in a few plain operators, from which repairs can recover its integers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from packhouse_shared.errors import Cause, RefusedError
from packhouse_workers.ir.places import module_path

_LAYERS = (functional.linear, functional.embedding, torch.conv1d, torch.conv2d, torch.conv3d)
_OLD_MODULES = ("torch.ao.nn.quantized.", "torch.ao.nn.intrinsic.quantized.")
_HINT = (
    "return the model as it was before `quantize_dynamic` or `convert`, and give the target "
    "`compression: int8`; or quantize it with torchao"
)


class QuantizedOperators(TorchFunctionMode):
    """A quantize and its dequantize become one fake quantize.

    Where the scale is chosen on each call they drop out: XNNPACK rounds so by itself, and others needn't.
    """

    def __init__(self) -> None:
        super().__init__()
        # What `choose_qparams` gave, and for each quantized tensor the floats that it came from.
        self._chosen, self._floats = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._rounded = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        kwargs = kwargs or {}
        if func in _LAYERS and len(args) > 1 and _is_packed(args[1]):
            return func(args[0], args[1].dequantize().to(args[1].dtype), *args[2:], **kwargs)
        namespace, _, name = str(func).partition(".") if hasattr(func, "_op") else ("", "", "")
        if namespace not in ("quantized_decomposed", "torchao") or not args:
            return func(*args, **kwargs)
        if name.startswith("dequantize") and args[0] in self._floats:
            x, *options = self._floats[args[0]]
            if any(isinstance(each, Tensor) and each in self._chosen for each in options):
                return x
            if name == "dequantize_per_tensor.default" and [*args[1:]] == options:
                # Once for all its users, as XNNPACK fuses only a single quantize into a layer.
                if args[0] not in self._rounded:
                    self._rounded[args[0]] = torch.fake_quantize_per_tensor_affine(x, *options[:4])
                return self._rounded[args[0]]
        result = func(*args, **kwargs)
        if name.startswith("quantize"):
            self._floats[result] = args
        elif name.startswith("choose_qparams") and not isinstance(args[0], torch.nn.Parameter):
            self._chosen[result[0]] = True
        return result


def _is_packed(weight: Any) -> bool:
    return any(kind.__name__ == "TorchAOBaseTensor" for kind in type(weight).__mro__)


def refuse_old_quantized_modules(model: torch.nn.Module) -> None:
    """They hold their weights in objects that only the server's own kernels read."""
    causes: list[Cause] = []
    for name, module in model.named_modules():
        kind, path = type(module), module_path(name) or "(top level)"
        is_inside = any(path.startswith(f"{cause.module}.") for cause in causes)
        is_float = ".reference." in kind.__module__ or kind.__name__.endswith("FloatFunctional")
        if kind.__module__.startswith(_OLD_MODULES) and not is_float and not is_inside:
            causes.append(Cause(f"no format has {kind.__module__}.{kind.__name__}", module=path, hint=_HINT))
    if causes:
        raise RefusedError("the model was quantized with torch.ao", causes[:5])
