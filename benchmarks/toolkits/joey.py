"""Joey NMT 2.3.0, through its own trainer and search. It offers no writer without attention."""

from pathlib import Path
from typing import Any

import torch
from joeynmt.batch import Batch
from joeynmt.config import parse_global_args
from joeynmt.model import build_model
from joeynmt.prediction import prepare
from joeynmt.search import search
from joeynmt.training import TrainManager
from joeynmt.vocabulary import build_vocab

from benchmarks.toolkits.protocol import MAX_OUTPUT_PIECES, Meter, ModelSize, Request, Translate

_VALIDATION_BATCH = 128
_NEVER = 10**9


def train(request: Request, meter: Meter) -> None:
    settings = parse_global_args(_config(request), mode="train")
    model, train_data, valid_data, _ = prepare(settings, rank=0, mode="train")
    trainer = TrainManager(
        rank=0,
        model=model,
        model_dir=settings.model_dir,
        device=settings.device,
        autocast=settings.autocast,
        seed=settings.seed,
        train_args=settings.train,
        dev_args=settings.test,
    )
    take_step, tokens_counted = trainer._train_step, 0

    def first_step(batch: Batch) -> Any:
        validate = _translator(
            request, model, 1, _VALIDATION_BATCH
        )  # every step puts the model back in training mode
        meter.start(
            ModelSize.of(model.named_parameters()),
            validate,
            lambda: torch.save(model.state_dict(), _weights(request)),
        )
        trainer._train_step = take_step
        return take_step(batch)

    def after_step(*_: Any) -> None:
        nonlocal tokens_counted
        tokens, tokens_counted = trainer.stats.total_tokens - tokens_counted, trainer.stats.total_tokens
        if meter.step(tokens):
            trainer.stats.is_max_update = True

    trainer._train_step = first_step
    trainer._save_checkpoint = lambda *_: None
    trainer.optimizer.register_step_post_hook(after_step)
    trainer.train_and_validate(train_data, valid_data)


def load(request: Request, beam: int) -> Translate:
    settings = parse_global_args(_config(request), mode="test")
    source, target = build_vocab(settings.data)
    model = build_model(settings.model, src_vocab=source, trg_vocab=target)
    model.load_state_dict(torch.load(_weights(request), weights_only=True))
    return _translator(request, model, beam, request.batch)


def _translator(request: Request, model: Any, beam: int, batch_size: int) -> Translate:
    """Calls `search` itself, because `predict` does not pass a minimum length on."""

    def translate_batch(lines: list[str]) -> list[str]:
        ids, lengths, _ = model.src_vocab.sentences_to_ids([line.split() for line in lines], bos=False)
        batch = Batch(
            src=torch.tensor(ids),
            src_length=torch.tensor(lengths),
            src_prompt_mask=None,
            trg=None,
            trg_prompt_mask=None,
            indices=torch.arange(len(lines)),
            device=torch.device("cpu"),
            pad_index=model.pad_index,
            eos_index=model.eos_index,
            is_train=False,
        )
        original_order = batch.sort_by_src_length()
        longest = request.output_length or min(MAX_OUTPUT_PIECES, 2 * max(lengths) + 5)
        outputs, _, _ = search(model, batch, longest, beam, 1.0, min_output_length=request.output_length or 1)
        sentences = model.trg_vocab.arrays_to_sentences(outputs[original_order], cut_at_eos=True)
        return [" ".join(piece for piece in pieces if piece != "</s>") for pieces in sentences]

    def translate(lines: list[str]) -> list[str]:
        model.eval()
        starts = range(0, len(lines), batch_size)
        return [line for start in starts for line in translate_batch(lines[start : start + batch_size])]

    return translate


def _config(request: Request) -> dict[str, Any]:
    def side(name: str) -> dict[str, Any]:
        return {"lang": name, "level": "word", "voc_file": str(request.path(f"{name}.vocab"))}

    layers = {
        "type": "recurrent",
        "rnn_type": "gru",
        "hidden_size": request.width,
        "num_layers": 1,
        "dropout": 0.0,
        "embeddings": {"embedding_dim": request.width},
    }
    return {
        "name": "benchmark",
        "model_dir": request.folder,
        "use_cuda": False,
        "random_seed": request.seed,
        "data": {
            "train": str(request.path("train")),
            "dev": str(request.path("valid")),
            "dataset_type": "plain",
            "src": side("source"),
            "trg": side("target"),
        },
        "model": {
            "encoder": {**layers, "bidirectional": True},
            "decoder": {**layers, "attention": "bahdanau", "init_hidden": "bridge", "hidden_dropout": 0.0},
        },
        "training": {
            "optimizer": "adam",
            "learning_rate": 0.003,
            "scheduling": "exponential",  # it insists on a schedule
            "decrease_factor": 1.0,
            "clip_grad_norm": 5.0,
            "batch_size": request.batch,
            "epochs": _NEVER,
            "validation_freq": _NEVER,
        },
        "testing": {},
    }


def _weights(request: Request) -> Path:
    return Path(request.folder, "weights.pt")
