"""An ensemble at beam 12 against its members' own searches, in CPU seconds on one thread.

python -m benchmarks.ensemble MODEL... --source FILE
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from datamodules.batching.batch import padded
from lightning_modules.decoding.batches import groups, length_caps
from lightning_modules.decoding.ensemble import Ensemble, joined
from lightning_modules.decoding.search import SearchOptions, Stepper, beam_search
from lightning_modules.layers.network import Network
from lightning_modules.stored.pipelines import Translator

OPTIONS, ROUNDS = SearchOptions(width=12), 3


def search(
    step: Callable[[Sequence[Network]], Stepper], teams: list[list[Network]], sources: list[list[int]]
) -> list[list[int]]:
    outputs = []
    for members in teams:
        model = step(members)
        for group in groups(members[0], [*map(len, sources)], OPTIONS.width):
            source, lengths = map(torch.from_numpy, padded([sources[index] for index in group]))
            found = beam_search(model, source, lengths, length_caps(members, lengths, OPTIONS), OPTIONS)
            outputs += [listed[0].tokens for listed in found]
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--source", type=Path, required=True, help="its first 200 lines are translated")
    args = parser.parse_args()
    torch.set_num_threads(1)
    translator = Translator(*args.models)
    sources = translator.encode(args.source.read_text(encoding="utf-8").splitlines()[:200])
    teams = {"singles": [[network] for network in translator.networks], "ensemble": [translator.networks]}
    steps = {"each network's own step": Ensemble, "stepping together": joined}
    runs = {(who, how): partial(search, steps[how], teams[who], sources) for who in teams for how in steps}
    seconds, outputs = dict.fromkeys(runs, float("inf")), {}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            began = time.process_time()
            outputs[name] = run()
            seconds[name] = min(seconds[name], time.process_time() - began)
    plain = next(iter(steps))
    for (who, how), taken in seconds.items():
        same = sum(a == b for a, b in zip(outputs[who, how], outputs[who, plain], strict=True))
        ratio = taken / seconds["singles", plain]
        print(
            f"{who:9}{how:25}{taken:6.2f} s  ratio {ratio:.2f}  same outputs {same}/{len(outputs[who, how])}"
        )


if __name__ == "__main__":
    main()
