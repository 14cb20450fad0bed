"""Caption sets as they are downloaded, and in scripts other than Latin."""

import shutil
from pathlib import Path

import pytest

from datamodules.captions import (
    CaptionOptions,
    PreparedCaptions,
    caption_warnings,
    describe_captions,
    open_captions,
    preparation,
    prepare_captions,
    ptb_tokenize,
)
from datamodules.errors import DataError

CASES = Path(__file__).parents[2] / "cases"


@pytest.fixture
def kaggle(tmp_path):
    return shutil.copytree(CASES / "kaggle30k-comma", tmp_path / "flickr")


def test_kaggles_flickr30k_with_everything_twice(kaggle):
    assert describe_captions(open_captions([kaggle]))["pairs"] == 100
    shutil.copytree(CASES / "kaggle30k-comma", kaggle / "again")
    facts = describe_captions(open_captions([kaggle]))
    assert (facts["pairs"], facts["unread"]) == (100, [str(kaggle / "again/captions.txt")])
    assert facts["examples"][0]["caption"] == "A dog runs on the sand ."


def test_captions_without_spaces_are_learnt_as_characters(tmp_path):
    prepare_captions(open_captions([CASES / "zh-captions"]), CaptionOptions(), tmp_path)
    vocabulary = PreparedCaptions(tmp_path).vocabulary
    ids = PreparedCaptions(tmp_path).pairs("train").take([0])[0][:8]
    assert (len(ids), vocabulary.decode(ids)) == (8, "一只狗在沙滩上奔")


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("一只狗，在NBA。", "一 只 狗 在 nba"),
        ("แมวน้ำ", "แ ม ว น้ ำ"),
        ("سگ می\u200cدود، تند.", "سگ می\u200cدود تند"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
    ],
)
def test_other_scripts_lose_their_punctuation_and_keep_their_words(text, tokens):
    assert ptb_tokenize(text) == tokens.split()


def test_subword_marks_get_a_warning(kaggle, tmp_path):
    path = kaggle / "captions.txt"
    assert caption_warnings(describe_captions(open_captions([kaggle]))) == []
    path.write_text(path.read_text().replace("runs", "run@@ s"))
    (warning,) = caption_warnings(
        prepare_captions(open_captions([kaggle]), CaptionOptions(), tmp_path / "out")
    )
    assert "@@" in warning


@pytest.mark.parametrize("pattern", ["captions.txt", "Images/1000*"])
def test_a_file_edited_and_restored_while_it_is_read_is_not_stored(kaggle, tmp_path, monkeypatch, pattern):
    (path,) = kaggle.glob(pattern)
    source, collect, original = open_captions([kaggle]), preparation.collect, path.read_bytes()

    def edited_then_restored(*arguments):
        path.write_bytes(original + b"\n")
        collection = collect(*arguments)
        path.write_bytes(original)
        return collection

    monkeypatch.setattr(preparation, "collect", edited_then_restored)
    with pytest.raises(DataError, match="changed after the command began"):
        prepare_captions(source, CaptionOptions(), tmp_path / "out")
    assert not (tmp_path / "out/info.json").exists()


def test_following_moved_images_rewrites_no_output(kaggle, tmp_path):
    prepare_captions(open_captions([kaggle]), CaptionOptions(), tmp_path / "out")
    before = (tmp_path / "out/location.json").read_bytes()
    PreparedCaptions(tmp_path / "out").follow(open_captions([kaggle.rename(tmp_path / "moved")]))
    assert PreparedCaptions(tmp_path / "out").images("test")[0].path.is_file()
    assert (tmp_path / "out/location.json").read_bytes() == before
