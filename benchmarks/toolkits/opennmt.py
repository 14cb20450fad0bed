"""OpenNMT-py 3.5.1, through its own trainer and translator."""

import io
import os
from argparse import Namespace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import yaml
from onmt.bin.train import train as run_training
from onmt.constants import CorpusTask
from onmt.inputters.dynamic_iterator import build_dynamic_dataset_iter
from onmt.model_builder import load_test_model
from onmt.opts import train_opts, translate_opts
from onmt.trainer import Trainer
from onmt.translate import GNMTGlobalScorer, Translator
from onmt.utils.parse import ArgumentParser

from benchmarks.toolkits.protocol import LSTM_LAYERS, MAX_OUTPUT_PIECES, Meter, ModelSize, Request, Translate

_MODELS = {
    "attention": {"encoder_type": "brnn", "rnn_type": "GRU", "layers": 1, "global_attention": "mlp"},
    # Without input feeding the writer is one fused nn.LSTM call.
    "lstm": {"encoder_type": "rnn", "layers": LSTM_LAYERS, "global_attention": "none", "input_feed": 0},
}
# Chosen on validation data, like ours. At a constant rate of 0.003 it is still under 45 BLEU at step 1,800.
_RECIPE = {
    "optim": "adam",
    "learning_rate": 0.005,
    "param_init": 0.2,
    "start_decay_steps": 650,
    "decay_steps": 75,
    "learning_rate_decay": 0.65,
}
_VALIDATION_BATCH = 128
_NEVER = 10**9


class _Stop(Exception):
    """Leaves the training loop, which has no hook for it."""


def train(request: Request, meter: Meter) -> None:
    take_step = Trainer._gradient_accumulation

    def metered_step(trainer: Any, batches: list[Any], *arguments: Any) -> None:
        if trainer.optim.training_step == 1:
            size = ModelSize.of(trainer.model.named_parameters())
            meter.start(size, _validator(request, trainer), lambda: trainer.model_saver.save(0))
        total_statistics = arguments[1]
        before = total_statistics.n_words
        with _autocast(request):
            take_step(trainer, batches, *arguments)
        if meter.step(total_statistics.n_words - before):
            raise _Stop

    with patch.object(Trainer, "_gradient_accumulation", metered_step):
        try:
            run_training(_training_options(request))
        except _Stop:
            return


def load(request: Request, beam: int) -> Translate:
    # Its checkpoints are pickles. This one was written by `train`, above.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    options = _decoding_options(request, beam, request.batch)
    vocabularies, model, model_options = load_test_model(options, -1)
    return _autocast(request)(_translator(options, model, vocabularies, model_options))


def _autocast(request: Request) -> Any:
    """OpenNMT-py has no setting for a CPU's bfloat16, so it gets PyTorch's."""
    return torch.autocast("cpu", torch.bfloat16, enabled=request.precision == "bf16-mixed")


def _training_options(request: Request) -> Namespace:
    folder = Path(request.folder)
    corpus = {"path_src": str(request.path("train.source")), "path_tgt": str(request.path("train.target"))}
    settings = {
        **_MODELS[request.model],
        **_RECIPE,
        "data": {"corpus": corpus},
        "src_vocab": str(request.path("source.vocab")),
        "tgt_vocab": str(request.path("target.vocab")),
        "save_model": str(folder / "model"),
        "word_vec_size": request.width,
        "hidden_size": request.width,
        "dropout": [0.0],
        "attention_dropout": [0.0],
        "batch_size": request.batch,
        "bucket_size": len(request.lines("train.source")),  # an epoch is sorted by length at once
        "num_workers": 0,  # loader processes would take cores from the step
        "seed": request.seed,
        **dict.fromkeys(("train_steps", "valid_steps", "save_checkpoint_steps"), _NEVER),
    }
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump(settings), encoding="utf-8")
    parser = ArgumentParser()
    train_opts(parser)
    return parser.parse_args(["--config", str(config)])


def _decoding_options(request: Request, beam: int, batch: int) -> Namespace:
    parser = ArgumentParser()
    translate_opts(parser)
    options = parser.parse_args(["--model", str(_checkpoint(request)), "--src", os.devnull])
    options.beam_size, options.batch_size, options.batch_type = beam, batch, "sents"
    options.max_length, options.max_length_ratio = MAX_OUTPUT_PIECES, 2
    if request.output_length is not None:
        options.min_length = options.max_length = request.output_length
        options.max_length_ratio = 0
    ArgumentParser.validate_translate_opts(options)
    ArgumentParser._get_all_transform_translate(options)
    ArgumentParser.validate_translate_opts_dynamic(options)
    return options


def _translator(options: Namespace, model: Any, vocabularies: Any, model_options: Namespace) -> Translate:
    scorer = GNMTGlobalScorer.from_opt(options)
    translator = Translator.from_opt(
        model, vocabularies, options, model_options, global_scorer=scorer, report_score=False
    )

    def translate(lines: list[str]) -> list[str]:
        translator.out_file = io.StringIO()
        batches = build_dynamic_dataset_iter(options, {}, vocabularies, task=CorpusTask.INFER, src=lines)
        _, predictions = translator._translate(batches)
        return [best for best, *_ in predictions]

    return translate


def _validator(request: Request, trainer: Any) -> Translate:
    def translate(lines: list[str]) -> list[str]:
        saver = trainer.model_saver
        options = _decoding_options(request, 1, _VALIDATION_BATCH)
        outputs = _translator(options, trainer.model.eval(), saver.vocabs, saver.model_opt)(lines)
        trainer.model.train()
        return outputs

    return translate


def _checkpoint(request: Request) -> Path:
    return Path(request.folder, "model_step_0.pt")
