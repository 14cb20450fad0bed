import json
from argparse import Namespace

from PIL import Image

from reproductions.cli.text import run_data
from tests.support.corpora import PAIRS, as_csv, as_tsv, save


def output(capsys, path, langs=None, as_json=False):
    run_data(Namespace(paths=[path], langs=langs, json=as_json))
    return capsys.readouterr().out


def test_json_accounts_for_every_row(tmp_path, capsys):
    path = save(tmp_path / "a.csv", as_csv([*PAIRS, ("Alone.", "")]))
    facts = json.loads(output(capsys, path, ["en", "fr"], as_json=True))
    assert (facts["format"], facts["pairs"], facts["dropped"]) == (1, 12, {"empty side": 1})
    assert facts["read"][0]["pairs"] == 13
    assert facts["sha256"] in output(capsys, path)


def test_text_shows_what_was_read_and_dropped(tmp_path, capsys):
    text = output(capsys, save(tmp_path / "a\x1b[2J.tsv", as_tsv([*PAIRS, ("Alone.", "")])))
    for shown in ("12 pairs", "columns 1 and 2 of 2, no header", "1  empty side", "tgt: Le chat", "--langs"):
        assert shown in text
    assert "\x1b" not in text


def test_captioned_images_are_described_too(tmp_path, capsys):
    folder = tmp_path / "pictures"
    rows = [(f"{n}.png", f"A square of shade {n}") for n in range(21)]
    save(folder / "captions.csv", as_csv([("image", "caption"), *rows]))
    for n in range(20):
        Image.new("RGB", (32, 32), (10 * n, 0, 0)).save(folder / f"{n}.png")
    facts = json.loads(output(capsys, folder, as_json=True))
    assert facts["pairs"] == 20
    assert sum(facts["dropped"].values()) == 1
    text = output(capsys, folder)
    assert "20 images, 20 captions" in text
    assert "20.png" in text
