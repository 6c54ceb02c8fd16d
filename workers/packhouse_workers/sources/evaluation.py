"""Puts a module in the mode that it is shipped in."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from packhouse_shared.errors import InputError


def as_shipped(model: torch.nn.Module) -> torch.nn.Module:
    is_observed = any(name.startswith("activation_post_process") for name, _ in model.named_children())
    if is_observed and isinstance(model, torch.fx.GraphModule) and "eval" in vars(model):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        model = convert_pt2e(model)
    try:
        model.eval()
    except NotImplementedError:  # An exported graph has its mode in its operators.
        _evaluate_each(model)
    for name, module in model.named_modules():
        if hasattr(module, "fake_quant_enabled") and hasattr(module, "activation_post_process"):
            _stop_observing(name, module)
    return model


def _evaluate_each(module: torch.nn.Module) -> None:
    from torchao.quantization.pt2e import move_exported_model_to_eval

    if isinstance(module, torch.fx.GraphModule):
        move_exported_model_to_eval(module)
    module.training = False
    for child in module.children():
        _evaluate_each(child)


def _stop_observing(name: str, module: Any) -> None:
    """After quantization-aware training, `eval` would leave the ranges moving with every call."""
    observer = module.activation_post_process
    limits = {"quant_min": observer.quant_min, "quant_max": observer.quant_max}
    if not module.fake_quant_enabled or getattr(observer, "is_dynamic", False):
        module.forward = _unchanged
    elif hasattr(observer, "min_val") and not (
        observer.min_val.numel() and observer.min_val.isfinite().all()
    ):
        raise InputError(
            f"source.python: {name} has seen no data, so it has no range; train or calibrate first"
        )
    elif module.scale.numel() > 1:
        module.forward = partial(_by_channel, module, **limits)
    else:
        scale, zero = float(module.scale), int(module.zero_point)
        module.forward = partial(
            torch.fake_quantize_per_tensor_affine, scale=scale, zero_point=zero, **limits
        )


def _unchanged(x: Tensor) -> Tensor:
    return x


def _by_channel(module: Any, x: Tensor, **limits: int) -> Tensor:
    return torch.fake_quantize_per_channel_affine(
        x, module.scale, module.zero_point, module.ch_axis, **limits
    )
