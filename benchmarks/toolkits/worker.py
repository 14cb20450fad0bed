"""One toolkit's process: `python -m benchmarks.toolkits.worker DRIVER_MODULE REQUEST_JSON`.

It writes a JSON line when it is ready, one after each round, and a summary. Each line on its standard
input starts a round; the end of that input ends the process.
"""

import importlib
import json
import os
import resource
import sys
from typing import Any, cast

from benchmarks.toolkits.meters import QualityMeter, ThroughputMeter, time_decoding
from benchmarks.toolkits.protocol import Driver, Request


class _Pipe:
    def __init__(self) -> None:
        self._replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)  # whatever the toolkit prints goes to its log

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps(message), file=self._replies, flush=True)

    def next_round(self, finished: dict[str, Any]) -> bool:
        self.send(finished)
        return bool(sys.stdin.readline())


def main(module: str, request_json: str) -> None:
    pipe = _Pipe()
    request = Request(**json.loads(request_json))

    import torch

    torch.set_num_threads(request.threads)
    torch.manual_seed(request.seed)
    driver = cast(Driver, importlib.import_module(module))
    summary: dict[str, Any] = {}
    if request.task == "decode":
        time_decoding(driver, request, pipe)
    else:
        meter = (ThroughputMeter if request.task == "throughput" else QualityMeter)(request, pipe)
        driver.train(request, meter)
        meter.close()
        summary = meter.summary
    if torch.get_num_threads() != request.threads:
        raise RuntimeError(f"The toolkit ran on {torch.get_num_threads()} threads, not {request.threads}.")
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    pipe.send({**summary, "peak_megabytes": peak_bytes / 1e6, "torch": torch.__version__})


if __name__ == "__main__":
    main(*sys.argv[1:])
