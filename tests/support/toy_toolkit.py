"""A toolkit for the benchmark's harness, which writes its name to a shared file whenever it works."""

from pathlib import Path

from benchmarks.toolkits.protocol import ModelSize


def train(request, meter):
    name = Path(request.folder).name
    print("chatter that is not JSON")
    meter.start(ModelSize(7, 2, 3), list, Path(request.folder, "saved").touch)
    for step in range(1000):
        if name == "crashing":
            raise MemoryError("the toy's own complaint")
        if name == "quitting" and step == request.warm_up_steps + 1:
            return
        if step >= request.warm_up_steps:
            with request.path("work").open("a") as work:
                print(name, file=work)
        if meter.step(10):
            return
