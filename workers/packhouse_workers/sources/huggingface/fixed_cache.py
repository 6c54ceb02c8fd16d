"""Makes a transformers decoder keep its keys and values in buffers, through our own attention operators."""

import copy
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import get_layer_types_and_kwargs

from packhouse_shared.errors import RefusedError
from packhouse_workers.ir.attention import attend, attention_mask, write_cache

_ATTENTION = "packhouse"
# Options of a model's attention that `attend` lacks.
_UNUSUAL = ("softcap", "s_aux", "position_bias", "alibi")
_KNOWN_LAYERS = {"full_attention", "sliding_attention", "dummy"}
_current: ContextVar["FixedCache | None"] = ContextVar("cache", default=None)


def cache_argument(model: Any) -> str:
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def with_own_attention(model: Any, length: int) -> Any:
    """A copy that shares the weights. The original stays as it is, to give the true answers."""
    twin = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    for parent in list(twin.modules()):
        if isinstance(getattr(parent, "config", None), transformers.PreTrainedConfig):
            parent.config._attn_implementation = _ATTENTION
        for name, child in parent.named_children():
            if list(inspect.signature(child.forward).parameters)[:2] == ["x", "position_ids"]:
                setattr(parent, name, _RotaryTable(child, length))
    return twin


class _RotaryTable(torch.nn.Module):
    """Looks up the rotation of each position. Computed in fp16, the angles of a long text would be noise."""

    def __init__(self, rotary: torch.nn.Module, length: int) -> None:
        super().__init__()
        self.rotary, self._length = rotary, length
        self._tables: dict[str, list[Tensor]] = {}

    def forward(self, x: Tensor, position_ids: Tensor, *options: Any, **named: Any) -> Any:
        key = repr((options, named))
        if key not in self._tables:
            first, whole = (
                self.rotary(x, torch.arange(count)[None], *options, **named) for count in (2, self._length)
            )
            self._tables[key] = self._checked(first, whole) if position_ids.dim() == 2 else []
        if not self._tables[key]:
            return self.rotary(x, position_ids, *options, **named)
        return tuple(torch.embedding(table, position_ids) for table in self._tables[key])

    def _checked(self, first: Any, whole: Any) -> list[Tensor]:
        if not isinstance(whole, tuple) or any(table.shape[:-1] != (1, self._length) for table in whole):
            return []
        if not torch.allclose(first[0], whole[0][:, :2], atol=1e-5):
            raise RefusedError(
                f"the model encodes its positions in another way once a text nears {self._length} tokens, "
                "which a cache can't follow; make the context shorter"
            )
        return [table[0] for table in whole]


class CacheBuffers(torch.nn.Module):
    """Holds `keys_0`, `values_0` and so on."""

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        self.length = length
        kinds, options = get_layer_types_and_kwargs(model.config.get_text_config(decoder=True))
        windows = [each.get("sliding_window", length) for each in options]
        # A chunk as long as the cache never ends.
        unknown = {
            kind
            for kind, window in zip(kinds, windows, strict=True)
            if kind != "chunked_attention" or window < length
        }
        if unknown := unknown - _KNOWN_LAYERS:
            raise RefusedError(
                f"{type(model).__name__} has layers that keep something other than keys and values: "
                f"{', '.join(sorted(unknown))}"
            )
        self.windows = dict(enumerate(windows))
        self.model = with_own_attention(model, length)

    @contextmanager
    def cache_at(self, positions: Tensor) -> Iterator["FixedCache"]:
        cache = FixedCache(self, positions)
        token = _current.set(cache)
        try:
            yield cache
        finally:
            _current.reset(token)


class FixedCache(transformers.DynamicCache):  # type: ignore[misc]
    """Writes each layer's new keys and values into the buffers, which its first use makes."""

    def __init__(self, buffers: CacheBuffers, positions: Tensor) -> None:
        super().__init__()
        self._buffers, self.positions = buffers, positions
        self._masks: dict[int, Tensor] = {}

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self._write(f"keys_{layer}", keys), self._write(f"values_{layer}", values)

    def _write(self, name: str, new: Tensor) -> Tensor:
        if not hasattr(self._buffers, name):
            self._buffers.register_buffer(
                name, torch.zeros(1, new.shape[1], self._buffers.length, new.shape[3])
            )
        buffer = self._buffers.get_buffer(name)
        updated: Tensor = write_cache(buffer, new, self.positions)
        buffer.copy_(updated)
        return updated

    def window(self, module: torch.nn.Module, stated: int | None) -> int:
        """0 where the layer sees the whole cache."""
        window = stated or self._buffers.windows.get(getattr(module, "layer_idx", -1), 0)
        return window if window < self._buffers.length else 0

    def mask(self, window: int = 0) -> Tensor:
        if window not in self._masks:
            self._masks[window] = attention_mask(self.positions, self._buffers.length, window)[None, None]
        return self._masks[window]


def _attention(
    module: torch.nn.Module, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    """What transformers' layers call. Only a decoder's attention to its own text is given our mask."""
    cache = _current.get()
    own = sys.modules[type(module).__module__].eager_attention_forward
    if cache is None:
        return own(module, query, keys, values, mask, **options)
    is_causal = mask is cache.mask()
    window = cache.window(module, options.get("sliding_window")) if is_causal else 0
    is_usual = all(options.get(name) is None for name in _UNUSUAL) and keys.shape[3] == values.shape[3]
    if not is_usual or not (is_causal or mask is None):
        return own(module, query, keys, values, cache.mask(window) if is_causal else mask, **options)
    scale = options.get("scaling") or query.shape[3] ** -0.5
    return attend(query, keys, values, cache.positions if is_causal else None, float(scale), window), None


transformers.AttentionInterface.register(_ATTENTION, _attention)
