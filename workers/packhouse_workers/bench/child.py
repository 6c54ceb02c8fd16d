"""The process that cases run in. It reads one request a line, and answers each with one line."""

import json
import os
import queue
import signal
import sys
import threading
import warnings
from dataclasses import asdict
from typing import Any

from packhouse_shared.bench.results import Method
from packhouse_shared.errors import PackhouseError


def _listen(requests: "queue.SimpleQueue[str]") -> None:
    for line in sys.stdin:
        requests.put(line)
    # The parent has gone, however it ended. A kernel that hangs must not keep the device.
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    def answer(**message: Any) -> None:
        answers.write(json.dumps(message) + "\n")

    import torch

    from packhouse_workers.bench.devices import available_devices
    from packhouse_workers.bench.timing import Timer

    setup = json.loads(requests.get())
    torch.set_grad_enabled(False)
    if setup["threads"]:
        torch.set_num_threads(setup["threads"])
    try:
        timer = Timer(setup["device"], Method(**setup["method"]), setup["memory_bytes"])
    except PackhouseError as error:
        answer(error=error.to_json())
        return
    timer.load_shape_functions()
    answer(device=asdict(timer.description), others=available_devices())
    while True:
        result, usable = timer.run(**json.loads(requests.get())), True
        try:
            timer.clock.wait()
        except RuntimeError:
            usable = False  # After a fault in a kernel, CUDA refuses everything in this process.
        probe = timer.sampler.probe
        answer(result=vars(result), usable=usable, best_probe_us=probe and probe.best_us)


if __name__ == "__main__":
    main()
