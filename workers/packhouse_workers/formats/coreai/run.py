"""Runs a saved .aimodel in Apple's Core AI runtime: on Linux, the one for the CPU that comes with it."""

import asyncio
import weakref
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
from coreai.authoring import AIModelAsset
from coreai.runtime import NDArray

from packhouse_shared.errors import RefusedError
from packhouse_shared.formats import update_name
from packhouse_shared.interface import Method
from packhouse_workers.formats.carrying import Arrays, Carrying
from packhouse_workers.verify.runtime import Runtime


class Loaded:
    """The model, compiled into a folder that lives as long as this does."""

    def __init__(self, path: Path) -> None:
        self.loop, stack = asyncio.new_event_loop(), AsyncExitStack()
        weakref.finalize(self, _close, self.loop, stack)
        try:
            model = self.loop.run_until_complete(
                stack.enter_async_context(AIModelAsset.load(path).executable())
            )
            self.functions = {name: model.load_function(name) for name in model.function_names}
        except (RuntimeError, ValueError) as error:
            raise RefusedError(f"Core AI can't load {path.name}: {error}") from None


def _close(loop: asyncio.AbstractEventLoop, stack: AsyncExitStack) -> None:
    loop.run_until_complete(stack.aclose())
    loop.close()


load_bare = Loaded


class Host(Carrying):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._loaded = Loaded(path)

    def call(self, method: Method, inputs: Arrays, state: Arrays) -> Arrays:
        given, held = ({name: NDArray(each) for name, each in side.items()} for side in (inputs, state))
        results = self._loaded.loop.run_until_complete(self._loaded.functions[method.name](given, held))
        results |= {update_name(name): each for name, each in held.items()}
        return {name: np.array(each.numpy()) for name, each in results.items()}


def load(path: Path) -> Runtime:
    return Host(path)
