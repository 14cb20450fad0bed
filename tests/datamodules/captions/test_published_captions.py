"""Caption sets as they are downloaded, and in scripts other than Latin."""

import json
import shutil
from pathlib import Path

import pytest

from datamodules.captions import (
    CaptionOptions,
    PreparedCaptions,
    describe_captions,
    looks_like_captions,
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
    ids = PreparedCaptions(tmp_path).pairs("train")[1].take([0])[0][:8]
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


def test_subword_marks_are_undone(kaggle):
    path = kaggle / "captions.txt"
    path.write_text(path.read_text().replace("runs", "run@@ s"))
    facts = describe_captions(open_captions([kaggle]))
    assert ptb_tokenize(facts["examples"][0]["caption"]) == ["a", "dog", "runs", "on", "the", "sand"]
    assert "@@" in facts["notes"][1]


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


def test_flickr8k_cn_names_each_captions_kind(kaggle):
    shutil.copy(CASES / "flickr-ids/captions.txt", kaggle)
    facts = describe_captions(open_captions([kaggle]))
    assert (facts["pairs"], sum(facts["sizes"].values())) == (100, 20)
    assert facts["examples"][0] == {"image": "Images/1000_ab00cd.jpg", "caption": "A dog runs on the sand ."}


def test_captions_that_vizwiz_flags_are_left_out(tmp_path, write, jpeg):
    shutil.copytree(CASES / "vizwiz/annotations", tmp_path / "annotations")
    for file in list(tmp_path.glob("annotations/*.json")):
        images = json.loads(file.read_bytes())["images"]
        write(tmp_path / file.stem, {image["file_name"]: jpeg(image["id"]) for image in images})
    facts = describe_captions(open_captions([tmp_path]))
    assert (facts["pairs"], facts["dropped"]) == (88, {"flagged as rejected or precanned": 31})
    assert any(note.startswith("31 captions are flagged") for note in facts["notes"])


def test_a_table_may_flag_its_captions_too(tmp_path, write, jpeg):
    rows = "".join(f"{n}.jpg,A dog.,False\n{n}.jpg,Spam,True\n" for n in range(3))
    write(
        tmp_path, {"c.csv": "image,caption,Is Rejected\n" + rows, **{f"{n}.jpg": jpeg(n) for n in range(3)}}
    )
    facts = describe_captions(open_captions([tmp_path]))
    assert (facts["pairs"], sum(facts["dropped"].values())) == (3, 3)


def test_start_and_end_markers_change_nothing(tmp_path, write, jpeg):
    text = (CASES / "start-end/captions.csv").read_text()
    names = sorted({line.partition(",")[0] for line in text.splitlines()[1:]})
    write(tmp_path, {"captions.csv": text, **{name: jpeg(n) for n, name in enumerate(names)}})
    marked = open_captions([tmp_path])
    write(tmp_path, {"captions.csv": text.replace("<start> ", "").replace(" <end>", "")})
    assert "<start>" in text and marked.fingerprint == open_captions([tmp_path]).fingerprint


def test_captions_that_are_mostly_unknown_words_get_a_warning(kaggle, tmp_path):
    (warning,) = prepare_captions(open_captions([kaggle]), CaptionOptions(40), tmp_path / "out")["warnings"]
    assert "data.min_count" in warning


@pytest.mark.parametrize("name", ["{}.txt", "{}.jpg.txt"])
def test_a_text_file_beside_each_image(tmp_path, write, jpeg, name):
    write(tmp_path, {f"{n}.jpg": jpeg(n) for n in range(21)})
    write(tmp_path, {name.format(n): f"photo, text\r\n\r\nA dog called {n}.\r\n" for n in range(20)})
    assert looks_like_captions([tmp_path])
    facts = describe_captions(open_captions([tmp_path]))
    assert (sum(facts["sizes"].values()), facts["pairs"]) == (20, 40)
    assert (facts["dropped"], facts["unread"]) == ({"empty caption": 1}, [])


def test_a_detectors_labels_beside_the_images_are_not_captions(kaggle, write):
    write(kaggle / "Images", {f"{path.stem}.txt": "0 0.5 0.5 1e-2 0.1\n" for path in kaggle.glob("Images/*")})
    assert describe_captions(open_captions([kaggle]))["pairs"] == 100
    assert looks_like_captions([kaggle / "Images"])
    with pytest.raises(DataError, match="found no captions.*a .txt beside each image"):
        open_captions([kaggle / "Images"])
