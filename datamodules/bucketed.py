"""The loaders that every DataModule shares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from datamodules.batch import Batch
from datamodules.errors import DataError
from datamodules.sampler import BucketSampler, Share


class Examples(Dataset[Batch]):
    """One split, indexed by a whole share at a time."""

    source_lengths: np.ndarray
    target_lengths: np.ndarray
    rows: np.ndarray | None = None  # those in use, where not all are
    references: Sequence[Sequence[str]] = ()
    decode: Callable[[list[int]], str] | None = None

    def batch(self, indices: np.ndarray) -> Batch:
        raise NotImplementedError

    def __getitem__(self, share: Share) -> Batch:
        return replace(
            self.batch(share.indices),
            sentences=share.sentences,
            tokens=share.tokens,
            epoch=share.epoch,
            filler=share.filler,
            references=[self.references[index] for index in share.indices] if self.references else (),
            decode=self.decode,
        )


class _Endless(Sampler[Share]):
    def __init__(self, shares: Callable[[], Iterator[Share]]) -> None:
        self.shares = shares

    def __iter__(self) -> Iterator[Share]:
        return self.shares()


def _unchanged(batch: Any) -> Any:
    return batch


class BucketedDataModule(LightningDataModule):
    """`batch_size` is the global batch, whatever the number of ranks and accumulated passes.

    The training loader shards itself and never ends, so give the Trainer `max_steps`, an integer
    `val_check_interval`, `check_val_every_n_epoch=None` and `use_distributed_sampler=False`.
    """

    def __init__(
        self,
        batch_size: int,
        sort_window: int | None,
        seed: int,
        workers: int,
        validation_pairs: int | None = None,
    ) -> None:
        super().__init__()
        self._batch_size, self._sort_window, self._seed = batch_size, sort_window, seed
        self._workers, self._validation_pairs = workers, validation_pairs

    def _examples(self, split: str) -> Examples:
        raise NotImplementedError

    @cached_property
    def _training(self) -> Examples:
        return self._examples("train")

    @cached_property
    def _sampler(self) -> BucketSampler:
        examples = self._training
        if len(examples.target_lengths if examples.rows is None else examples.rows) == 0:
            raise DataError("No training pair is within the length limit. Raise the limit.")
        return BucketSampler(
            examples.source_lengths,
            examples.target_lengths,
            self._batch_size,
            window=self._sort_window,
            seed=self._seed,
            rows=examples.rows,
        )

    @property
    def steps_per_epoch(self) -> int:
        return self._sampler.steps_per_epoch

    def padding_waste(self) -> float:
        return self._sampler.padding_waste()

    def _place(self) -> tuple[int, int, int]:
        """This process's rank, the number of ranks, and the passes per optimiser step."""
        trainer = self.trainer
        if trainer is None:
            return 0, 1, 1
        if trainer.world_size > 1 and trainer._accelerator_connector.use_distributed_sampler:
            raise ValueError("This DataModule shards itself: give the Trainer use_distributed_sampler=False.")
        return trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches

    def _loader(self, examples: Examples, sampler: Any, workers: int) -> DataLoader[Batch]:
        return DataLoader(
            examples,
            batch_size=None,
            sampler=sampler,
            collate_fn=_unchanged,
            num_workers=workers,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # else each new iterator draws from the generator behind dropout
        )

    def train_dataloader(self) -> DataLoader[Batch]:
        if self.trainer is not None and self.trainer.max_steps < 0:
            raise ValueError("The training loader never ends: give the Trainer max_steps.")
        step = 0 if self.trainer is None else self.trainer.global_step
        shares = _Endless(partial(self._sampler.shares, step, *self._place()))
        return self._loader(self._training, shares, self._workers)

    def val_dataloader(self) -> DataLoader[Batch]:
        examples = self._examples("valid")
        rank, ranks, accumulate = self._place()
        keys = examples.target_lengths, examples.source_lengths
        own = np.lexsort([lengths[: self._validation_pairs] for lengths in keys])[rank::ranks]
        size = max(1, self._batch_size // (ranks * accumulate))
        shares = [Share(own[begin : begin + size], 0, 0, 0.0, False) for begin in range(0, len(own), size)]
        return self._loader(examples, shares or [Share(np.zeros(1, dtype=np.int64), 0, 0, 0.0, True)], 0)
