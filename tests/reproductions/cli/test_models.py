"""What users do with a stored model."""

import io
import json
import shutil
import subprocess

import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from PIL import Image

from datamodules import TranslationDataModule
from datamodules.corpora import locate_corpus
from datamodules.corpora.synthetic import read_synthetic
from datamodules.text.vocabulary import WordVocabulary, load_vocabulary
from lightning_modules import Cho, Recipe, Translator, save_model
from lightning_modules.stored.model_folder import read_model
from reproductions.cli.decoding import arriving_lines
from tests.support.cli import PROGRAM, cli

PARTS = {part.split: part for part in locate_corpus("synthetic", ("en", "fr"), 2000).parts}
SHORT = [pair for pair in read_synthetic(PARTS["test"]) if len(pair[0].split()) <= 7][:60]


@pytest.fixture
def copied(attention_model, tmp_path):
    return shutil.copytree(attention_model, tmp_path / "copy")


def test_the_attention_model_learns_to_translate(copied):
    sources, references = zip(*SHORT, strict=True)
    outputs = cli("translate", copied, stdin="\n".join(sources)).lines
    assert sacrebleu.corpus_bleu(outputs, [references]).score > 60


def test_line_n_answers_line_n_whatever_it_holds(attention_model):
    sentence = SHORT[0][0]
    (expected,) = cli("translate", attention_model, stdin=sentence).lines
    odd = ["", "   ", "\u200f", "a\u2028b\u2029c\x85d\x0ce\rf", "\x00\x1b[31m", "日本語 🎉", "the dog " * 600]
    stream = b"".join(f"{line}\n{sentence}\r\n".encode() for line in odd) + b"caf\xe9\n" + sentence.encode()
    answer = cli("translate", attention_model, "--beam", 12, stdin=stream)
    assert answer.lines[1::2] == [expected] * (len(odd) + 1) and answer.lines[0:6:2] == ["", "", ""]
    assert "🎉" in answer.err


@given(
    st.lists(st.text(st.characters(exclude_characters="\n\r\ufeff", exclude_categories=["Cs"]))),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_standard_input_is_split_at_line_feeds_only(lines, encoding, end):
    lines = ["first", *lines]
    stream = io.BytesIO("".join(line + end for line in lines).encode(encoding))
    assert [line for batch in arriving_lines(stream) for line in batch] == lines


def test_a_typed_line_is_answered_before_the_next(attention_model):
    with subprocess.Popen(
        [*PROGRAM, "translate", attention_model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for source, _ in SHORT[:2]:
            process.stdin.write(f"{source}\n".encode())
            assert (
                process.stdout.readline().decode()
                == Translator(attention_model).translate([source])[0] + "\n"
            )
    assert process.returncode == 0


def test_nbest_lists_can_be_rescored(attention_model, tmp_path):
    (tmp_path / "source").write_text(f"{SHORT[0][0]}\n\n{SHORT[1][0]}\n")
    listed = cli(
        "translate", attention_model, "--nbest", 3, "--alpha", 0, stdin=(tmp_path / "source").read_text()
    ).lines
    fields = [line.split(" ||| ") for line in listed]
    assert [line[0] for line in fields] == list("0001222")
    (tmp_path / "lists").write_text(
        "".join(f"{line[0]} ||| {line[1]} ||| LM= 1 ||| {place}\n" for place, line in enumerate(fields))
    )
    command = ["rescore", attention_model, "--source", tmp_path / "source", "--nbest", tmp_path / "lists"]
    first = cli(*command, "--weight", 1).lines[0].split(" ||| ")
    assert first[1] == fields[0][1] and first[2].startswith("LM= 1 Seq2Seq= ")
    assert float(first[3]) == pytest.approx(float(fields[0][3]), abs=1e-3)
    assert cli(*command, "--weight", 0, "--best").lines == [fields[2][1], "", fields[6][1]]


def test_translate_draws_the_alignment(attention_model, tmp_path):
    assert cli("translate", attention_model, "--alignment", tmp_path / "a.png", stdin=SHORT[0][0]).lines
    assert min(Image.open(tmp_path / "a.png").size) > 100
    cli("translate", attention_model, "--alignment", tmp_path / "a.txt").refuses(".png")


def test_an_ensemble_refuses_vocabularies_of_equal_size_with_two_ids_swapped(attention_model, copied):
    assert Translator(attention_model, copied).translate([SHORT[0][0]]) == Translator(copied).translate(
        [SHORT[0][0]]
    )
    vocabulary = load_vocabulary(copied, "target")
    words = vocabulary.tokens(range(len(vocabulary)))
    words[5], words[6] = words[6], words[5]
    swapped = WordVocabulary(words, "fr")
    swapped.save(copied, "target")
    cli("translate", copied).refuses("another model's")
    stored = json.loads((copied / "model.json").read_text())
    stored["vocabularies"]["target"] = swapped.fingerprint
    (copied / "model.json").write_text(json.dumps(stored))
    cli("translate", attention_model, copied).refuses("target vocabularies differ")


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "source.vocab.json"])
@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_a_damaged_folder_is_named(copied, name, damage):
    content = (copied / name).read_bytes()
    (copied / name).unlink()
    if damage != "missing":
        (copied / name).write_bytes(content[:-40] + (b"" if damage == "cut" else b"\x01" + content[-39:]))
    cli("translate", copied).refuses(str(copied))


def test_a_newer_format_asks_for_an_upgrade(copied):
    (copied / "model.json").write_text('{"format": 2}')
    cli("translate", copied).refuses("format 2", "Upgrade")


def test_the_modules_train_under_a_users_own_trainer(tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in read_synthetic(PARTS["train"])))
    data = TranslationDataModule.from_files(
        [tmp_path / "pairs.tsv"], tmp_path / "corpus", langs=("en", "fr"), batch_size=16
    )
    sizes = len(data.source_vocabulary), len(data.target_vocabulary)
    module = Cho(*sizes, recipe=Recipe(learning_rate=0.01), embedding=16, hidden=16, maxout=8)
    trainer = Trainer(
        max_steps=40,
        val_check_interval=20,
        check_val_every_n_epoch=None,
        log_every_n_steps=10,
        accelerator="cpu",
        default_root_dir=tmp_path,
    )
    trainer.fit(module, data)
    assert (
        trainer.callback_metrics["valid/perplexity"] < sizes[1] / 3
        and "train/loss" in trainer.callback_metrics
    )
    restored = Cho.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(restored.state_dict(), module.state_dict())
    save_model(tmp_path / "model", module, data)
    torch.testing.assert_close(
        read_model(tmp_path / "model").network.state_dict(), module.network.state_dict()
    )
    with pytest.raises(ValueError, match="not empty"):
        save_model(tmp_path / "model", module, data)
    cli("translate", tmp_path / "model", "--alignment", tmp_path / "a.png").refuses("attention")


def test_warnings_never_join_the_translations_when_standard_error_is_closed(attention_model):
    closing = ["sh", "-c", '"$@" 2>&-', "sh", *PROGRAM, "translate", attention_model, "--beam", "1"]
    done = subprocess.run(closing, input=b"the dog " * 600 + b"\n\n", stdout=subprocess.PIPE, check=True)
    assert done.stdout.count(b"\n") == 2 and b"warning" not in done.stdout


def test_rescore_refuses_a_candidate_that_would_stall_it(attention_model, tmp_path):
    (tmp_path / "source").write_text("a\nb\n")
    (tmp_path / "lists").write_text(f"0 ||| le ||| ||| 0\n1 ||| {'le ' * 30_000}||| ||| 0\n")
    answer = cli("rescore", attention_model, "--source", tmp_path / "source", "--nbest", tmp_path / "lists")
    answer.refuses("line 2", "1,000 words")


def test_a_model_goes_by_the_name_that_ls_shows(attention_model, store, tmp_path):
    listed = cli("ls", "--out", store, "--json").json["models"]
    (name,) = (model["name"] for model in listed if attention_model.samefile(model["folder"]))
    (expected,) = cli("translate", attention_model, stdin=SHORT[0][0]).lines
    assert cli("translate", name, "--out", store, stdin=SHORT[0][0]).lines == [expected]
    found = cli(
        "inspect", name, "--out", store, "--text", SHORT[0][0], "--page", tmp_path / "a.html", "--json"
    )
    assert (found.json["translation"], found.json["models"]) == (expected, [name])
