"""Reverse copy: the jobs that the study can ask for, and the function that measures a model.

The functions import torch themselves, since plans and `verify` need none.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.digit_strings import WORDS, as_text, held_out
from datamodules.tokens import BOS
from reproductions.design.lab import Lab
from reproductions.design.settings import Training
from reproductions.jobs.files import HYPOTHESES, model_folders, shares, write_lines, write_statistics
from reproductions.jobs.job import Job, JobContext
from reproductions.scoring.evidence import score_of

if TYPE_CHECKING:
    from torch import Tensor

    from lightning_modules.decoding.search import Hypothesis
    from lightning_modules.layers.network import Network

_RECENT = 3  # the lecture finds that the last three digits read come back best


class CopyLab(Lab):
    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return WORDS, WORDS

    def _train(self, name: str, member: int, shape: dict[str, Any], training: Training) -> Job:
        training = replace(training, steps=training.steps or 1000)
        data = self.settings.data
        # What is not set stays out of the key, so that models from before these two settings are found.
        shape = {key: value for key, value in shape.items() if key != "bidirectional" or value}
        lengths = {"length": data.length} | ({"shortest": data.shortest} if data.shortest else {})
        return self._training_job(name, member, shape, training, {}, **lengths)

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        decoding = self.settings.decoding
        settings = {
            "digits": self.settings.data.length,
            "beam": beam or decoding.beam,
            "split": decoding.split,
            "measures": 2,  # raised when the job gains a measure, so that stored models are measured again
        }
        return self._model_job("measure", "measure {}", "reverse_copy:measure", models, settings, {}, 5)


def item_statistics(outputs: Sequence[str], split: str, length: int) -> dict[str, np.ndarray]:
    """The measures that follow from the text of the greedy outputs."""
    wanted = [as_text(string[::-1]) for string in held_out(split, length).tolist()]
    padded = [(output.split() + [""] * length)[:length] for output in outputs]
    right = np.array(padded) == np.array([string.split() for string in wanted])  # [N, S]
    errors_before = np.cumsum(~right, axis=1) - ~right
    after_error = errors_before > 0
    return {
        "per_word_free": shares(right.sum(1), length),
        "per_word_after_error": shares((right & after_error).sum(1), after_error.sum(1)),
        "whole_greedy": shares(np.array(outputs) == np.array(wanted)),
    }


def measure(context: JobContext) -> dict[str, Any]:
    """Accuracies in per cent. Those per word leave out the end token."""
    import torch

    from lightning_modules.decoding.batches import search_all
    from lightning_modules.decoding.search import SearchOptions
    from lightning_modules.stored.model_folder import read_model

    network = read_model(model_folders(context.inputs)[0], context.device).network
    length = context.settings["digits"]
    strings = held_out(context.settings["split"], length)  # [N, S]
    source, wanted = torch.from_numpy(strings).to(context.device), strings[:, ::-1]
    with torch.inference_mode():
        log_probs = network(source, torch.full((len(source),), length), source.flip(1))
    taught = log_probs.argmax(-1).cpu().numpy() == wanted  # [N, S]
    searches = SearchOptions(1, keep_attention=True), SearchOptions(context.settings["beam"])
    greedy, beam = ([found[0] for found in search_all([network], strings.tolist(), how)] for how in searches)
    outputs = [as_text(hypothesis.tokens) for hypothesis in greedy]
    exact = [one.tokens == row for one, row in zip(beam, wanted.tolist(), strict=True)]
    middle = np.abs(np.arange(length) - (length - 1) / 2) < length / 4  # the middle half
    statistics = {
        "per_word": shares(taught.sum(1), length),
        "per_word_recent": shares(taught[:, :_RECENT].sum(1), _RECENT),
        "per_word_earlier": shares(taught[:, _RECENT:].sum(1), length - _RECENT),
        "per_word_ends": shares(taught[:, ~middle].sum(1), int((~middle).sum())),
        "per_word_middle": shares(taught[:, middle].sum(1), int(middle.sum())),
        "whole_predicted": np.stack(np.broadcast_arrays(taught.sum(1), length, 1), 1),
        **item_statistics(outputs, context.settings["split"], length),
        "whole_beam": shares(np.array(exact)),
    }
    alignment = gradients = None
    if greedy[0].attention is not None:
        statistics |= _attention(greedy, length)
        norms = gradient_norms(network.cpu(), source.cpu())
        gradients = {path: norm.mean(0).tolist() for path, norm in norms.items()}
        early = {path: norm[:, : length // 2].sum(1) for path, norm in norms.items()}
        statistics |= {f"gradient_{path}": shares(norm, sum(early.values())) for path, norm in early.items()}
        alignment = {
            "source": as_text(strings[0].tolist()).split(),
            "target": as_text(greedy[0].tokens).split(),
            "weights": greedy[0].attention[: len(greedy[0].tokens)].double().round(decimals=3).tolist(),
        }
    write_lines(context.folder / HYPOTHESES, outputs)
    write_statistics(context.folder, statistics)
    scores = {
        name: float(score_of(rows.sum(0), name)) for name, rows in statistics.items() if rows[:, 1].any()
    }
    layers = (layer for layer in network.modules() if isinstance(layer, torch.nn.LSTM))
    scores["recurrent_parameters"] = sum(p.numel() for layer in layers for p in layer.parameters())
    scores["parameters"] = sum(p.numel() for p in network.parameters())
    return {
        "scores": scores,
        "by_source_position": (100 * taught.mean(0)[::-1]).tolist(),
        "alignment": alignment,
        "gradients": gradients,
    }


def gradient_norms(network: "Network", source: "Tensor") -> dict[str, np.ndarray]:
    """How strongly each output pulls on the embedding of the digit that it copies [N, S], along each path.

    The decoder sees the encoder only through its first state and through the states that attention reads.
    """
    import torch

    from lightning_modules.layers.network import State

    count, length = source.shape
    embedded: list[Tensor] = []  # the first is the source's, [S, N, E]
    embedding = network.get_submodule("writer.embedding")
    with embedding.register_forward_hook(lambda module, tokens, words: embedded.append(words)):
        start = network.start(source, torch.full((count,), length))
    paths = {"recurrence": list(start.hypotheses), "attention": [start.sentences[0]]}
    # Cut off from the encoder, so that what reaches each of the two can be passed on by itself.
    cut = {path: [part.detach().requires_grad_() for part in parts] for path, parts in paths.items()}
    state = State(tuple(cut["recurrence"]), (*cut["attention"], start.sentences[1]))
    tokens = torch.full((count,), BOS)
    norms = {path: np.zeros((count, length)) for path in paths}
    for position in reversed(range(length)):
        log_probs, state, _ = network.step(tokens, state)
        tokens = source[:, position]
        copied = log_probs.gather(1, tokens[:, None]).sum()
        for path, parts in paths.items():
            arriving = torch.autograd.grad(copied, cut[path], retain_graph=True)
            (gradient,) = torch.autograd.grad(parts, embedded[0], arriving, retain_graph=True)
            norms[path][:, position] = gradient[position].norm(dim=-1).numpy()
    return norms


def _attention(found: list["Hypothesis"], length: int) -> dict[str, np.ndarray]:
    """Each output's largest weight, and how many positions after the digit that it copies this lies."""
    peaks, offsets = [], []
    for hypothesis in found:
        assert hypothesis.attention is not None
        weight, position = hypothesis.attention[: min(len(hypothesis.tokens), length)].cpu().max(1)  # [T]
        copied = length - 1 - np.arange(len(position))
        peaks.append([float(weight.sum()), len(weight)])
        offsets.append([float((position.numpy() - copied).sum()), len(weight)])
    return {"attention_peak": np.array(peaks), "attention_offset": np.array(offsets)}
