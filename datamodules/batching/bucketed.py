"""The loaders that every DataModule shares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset, DistributedSampler, SequentialSampler

from datamodules.batching.batch import Batch
from datamodules.batching.sampler import BucketSampler, Share
from datamodules.errors import DataError
from datamodules.text.vocabulary import Vocabulary


class Examples(Dataset[Batch]):
    """One split, indexed by a whole share at a time."""

    source_lengths: np.ndarray
    target_lengths: np.ndarray
    rows: np.ndarray | None = None  # those in use, where not all are
    items: np.ndarray | None = None  # each row's item, where several rows share a source
    references: Sequence[Sequence[str]] = ()  # all of an item's, at its first row
    decode: Callable[[list[int]], str] | None = None

    def batch(self, indices: np.ndarray) -> Batch:
        raise NotImplementedError

    def sampler(self, batch_size: int, window: int | None, seed: int) -> BucketSampler:
        lengths = self.source_lengths, self.target_lengths
        return BucketSampler(*lengths, batch_size, window=window, seed=seed, rows=self.rows)

    def drawn(self, most: int | None) -> np.ndarray:
        """Up to `most` rows, an item at a time. The seed is fixed, so that every model gets the same."""
        items = np.arange(len(self.target_lengths)) if self.items is None else self.items
        places = np.random.default_rng(0).permutation(len(items))[items]
        return np.sort(np.argsort(places, kind="stable")[:most])

    def __getitem__(self, share: Share) -> Batch:
        return replace(
            self.batch(share.indices),
            sentences=share.sentences,
            tokens=share.tokens,
            shares=share.shares,
            epoch=share.epoch,
            filler=share.filler,
            references=[self.references[index] for index in share.indices] if self.references else (),
            decode=self.decode,
        )


class _Shares(SequentialSampler):
    """`count` shares from a new call of `shares`, or all without end.

    A SequentialSampler, because `overfit_batches` replaces any other.
    """

    def __init__(self, shares: Callable[[], Iterator[Share]], count: int | None) -> None:
        self.shares, self.count = shares, count

    def __iter__(self) -> Iterator[Any]:
        return islice(self.shares(), self.count)

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("this loader never ends")
        return self.count


class _RankShares(_Shares, DistributedSampler[Any]):
    """A DistributedSampler too, because Lightning would shard any other a second time."""


def _counts_steps(trainer: Trainer) -> bool:
    """Whether a Trainer both stops and validates by steps, and so has no use for epochs."""
    stops = trainer.max_steps > 0 and trainer.max_epochs in (None, -1)
    validates = trainer.check_val_every_n_epoch is None or isinstance(trainer.val_check_interval, int)
    return stops and validates and trainer.limit_train_batches == 1.0


def _unchanged(batch: Any) -> Any:
    return batch


class BucketedDataModule(LightningDataModule):
    """`batch_size` is the global batch, whatever the number of ranks and accumulated passes.

    The training batches are one endless sequence, in which the Trainer's step is the position. The loader
    gives an epoch of it at a time, or all of it to a Trainer that counts only steps. It shards itself.
    """

    encoder: str | None = None  # the name of the CNN behind a captioner's features

    def __init__(
        self,
        batch_size: int,
        sort_window: int | None,
        seed: int,
        workers: int,
        validation_pairs: int | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are a subclass's further hyperparameters. Loggers get them, so none may be a path."""
        super().__init__()
        loading = {"batch_size": batch_size, "sort_window": sort_window, "validation_pairs": validation_pairs}
        self.save_hyperparameters(loading | {"seed": seed} | settings)
        self._batch_size, self._sort_window, self._seed = batch_size, sort_window, seed
        self._workers, self._validation_pairs = workers, validation_pairs
        self._epochs_begun = 0  # by loaders that have no Trainer

    def examples(self, split: str) -> Examples:
        raise NotImplementedError

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """By side: "source" and "target", where they are text."""
        return {}

    @property
    def langs(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def _training(self) -> Examples:
        return self.examples("train")

    @cached_property
    def _sampler(self) -> BucketSampler:
        examples = self._training
        if len(examples.target_lengths if examples.rows is None else examples.rows) == 0:
            raise DataError("No training pair is within the length limit. Raise the limit.")
        return examples.sampler(self._batch_size, self._sort_window, self._seed)

    @property
    def pairs(self) -> int:
        """The training examples in use."""
        return self._sampler.size

    @property
    def steps_per_epoch(self) -> int:
        return self._sampler.steps_per_epoch

    def padding_waste(self) -> float:
        return self._sampler.padding_waste()

    def _place(self) -> tuple[int, int, int]:
        """This process's rank, the number of ranks, and the passes per optimiser step."""
        if (trainer := self.trainer) is None:
            return 0, 1, 1
        return trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches

    def _loader(
        self, examples: Examples, shares: Callable[[], Iterator[Share]], count: int | None, workers: int = 0
    ) -> DataLoader[Batch]:
        return DataLoader(
            examples,
            batch_size=None,
            sampler=(_RankShares if self._place()[1] > 1 else _Shares)(shares, count),
            collate_fn=_unchanged,
            num_workers=workers,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # else each new iterator draws from the generator behind dropout
        )

    def _training_shares(self) -> Iterator[Share]:
        # A generator, so that only an iterator that is really used begins an epoch.
        if self.trainer is None:
            step, self._epochs_begun = self._epochs_begun * self.steps_per_epoch, self._epochs_begun + 1
        else:
            step = 0 if self.trainer.overfit_batches else self.trainer.global_step  # type: ignore[attr-defined]
        yield from self._sampler.shares(step, *self._place())

    def train_dataloader(self) -> DataLoader[Batch]:
        endless = self.trainer is not None and _counts_steps(self.trainer)
        count = None if endless else self.steps_per_epoch * self._place()[2]
        return self._loader(self._training, self._training_shares, count, self._workers)

    def _held_out(self, examples: Examples, rows: np.ndarray) -> DataLoader[Batch]:
        """No row is repeated to even out the ranks. One that has none gets a filler."""
        _, ranks, accumulate = self._place()
        size = max(1, self._batch_size // (ranks * accumulate))
        shares = [Share(rows[begin : begin + size], 0, 0, 0.0, False) for begin in range(0, len(rows), size)]
        shares = shares or [Share(np.zeros(1, dtype=np.int64), 0, 0, 0.0, True)]
        return self._loader(examples, partial(iter, shares), len(shares))

    def _by_length(self, split: str, most: int | None = None) -> DataLoader[Batch]:
        examples, (rank, ranks, _) = self.examples(split), self._place()
        rows = examples.drawn(most)
        order = rows[np.lexsort([examples.target_lengths[rows], examples.source_lengths[rows]])]
        return self._held_out(examples, order[rank::ranks])

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._by_length("valid", self._validation_pairs)

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._by_length("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        """The test split in its own order. Each rank takes one run of it."""
        examples, (rank, ranks, _) = self.examples("test"), self._place()
        return self._held_out(examples, np.array_split(np.arange(len(examples.target_lengths)), ranks)[rank])
