import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.captions import (
    CaptionOptions,
    CaptionSource,
    PreparedCaptions,
    describe_captions,
    load_image,
    locate_captions,
    open_captions,
    prepare_captions,
)
from datamodules.captions.discovery import identified
from datamodules.captions.source import Listing, choose_subset, complete_splits
from datamodules.errors import DataError
from datamodules.text.names import SPLITS
from datamodules.tokens import PAD, UNK


@pytest.fixture
def album(tmp_path, write, jpeg):
    def make(images, changed=None):
        rows = "".join(f"{n}.jpg,A dog.\n{n}.jpg,A big dog called w{n}!\n" for n in range(images))
        files = {"captions.csv": "image,caption\n" + rows, **{f"{n}.jpg": jpeg(n) for n in range(images)}}
        return write(tmp_path / "album", files | (changed or {}))

    return make


def prepared(folder, **options):
    target = folder.with_name("prepared")
    prepare_captions(open_captions([folder]), CaptionOptions(**{"min_count": 1, **options}), target)
    return PreparedCaptions(target)


def names(captions, split):
    return {image.name for image in captions.images(split)}


def test_splits_are_by_image_and_follow_the_seed(album):
    folder = album(40)
    captions = prepared(folder)
    assert captions.info["sizes"] == {"train": 32, "valid": 4, "test": 4}
    assert len(set.union(*(names(captions, split) for split in SPLITS))) == 40
    assert {len(image.captions) for split in SPLITS for image in captions.images(split)} == {2}
    held_out = names(captions, "test")
    assert names(prepared(folder), "test") == held_out != names(prepared(folder, seed=2), "test")


@given(st.lists(st.sampled_from("abcdefghijkl")).filter(lambda digests: len(set(digests)) > 2), st.randoms())
def test_copies_share_a_split_whatever_the_order(digests, rng):
    def assigned(order):
        return set(zip(order, complete_splits(order, [None] * len(order), 1)[0], strict=True))

    assert len(assigned(digests)) == len(set(digests))
    assert {split for _, split in assigned(digests)} == set(SPLITS)
    assert assigned(digests) == assigned(rng.sample(digests, len(digests)))


def test_a_large_validation_set_gives_5000_each_and_the_rest_is_trained_on():
    splits, _ = complete_splits(list(map(str, range(12_100))), ["train"] * 100 + ["valid"] * 12_000, 1)
    assert [splits.count(split) for split in SPLITS] == [2100, 5000, 5000]
    assert set(splits[:100]) == {"train"}


@given(st.integers(3, 120), st.integers(0, 60))
def test_a_larger_subset_holds_a_smaller_one(images, more):
    listings = [Listing(str(n), None, [], SPLITS[n % 3]) for n in range(450)]
    small, large = (choose_subset(listings, count) for count in (images, images + more))
    assert (len(small), {one.split for one in small}) == (images, set(SPLITS))
    assert {one.name for one in small} <= {one.name for one in large}


def test_a_held_out_image_is_not_trained_on_under_another_name_unless_the_set_is_published(album, jpeg):
    images = [
        {"filename": f"{n}.jpg", "cocoid": 7, "split": split, "sentences": [{"raw": "A dog."}]}
        for n, split in enumerate(["train", *SPLITS])
    ]
    folder = album(4, {"3.jpg": jpeg(0), "dataset_coco.json": json.dumps({"images": images})})
    captions = prepared(folder)
    assert (names(captions, "train"), names(captions, "test")) == ({"1.jpg"}, {"3.jpg"})
    assert captions.info["dropped"] == {"copy of a held-out image": 1}
    assert [image.image_id for split in SPLITS for image in captions.images(split)] == [1, 2, 3]
    published = identified(replace(open_captions([folder]), as_published=True))
    assert describe_captions(published)["sizes"]["train"] == 2
    assert published.fingerprint != captions.info["fingerprint"]


def test_pairs_point_at_their_images_and_the_vocabulary_is_the_training_splits(album):
    captions = prepared(album(10))
    (rows, pairs), images = pickle.loads(pickle.dumps(captions.pairs("train"))), captions.images("train")
    assert pairs.lengths.tolist() == [2, 5] * 8
    assert pairs.take([0, 1])[0, 2:].tolist() == [PAD] * 3
    for row, ids in zip(rows[1::2], pairs.take(range(1, 16, 2)), strict=True):
        assert captions.vocabulary.decode(ids) == f"a big dog called w{images[row].path.stem}"
    assert captions.pairs("test")[1].take([1])[0, -1] == UNK


def test_only_training_captions_are_dropped_for_length(album):
    info = prepared(album(10), max_words=4).info
    assert (info["captions"], info["dropped"]) == ({"train": 8, "valid": 2, "test": 2}, {"too long": 8})


@pytest.mark.parametrize(("option", "value"), [("max_words", 1), ("min_count", 99)])
def test_options_that_leave_nothing_are_named(option, value, album):
    with pytest.raises(DataError, match=option):
        prepared(album(10), **{option: value})


def test_unusable_images_are_named_skipped_and_counted(album, jpeg, capsys, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 100)
    folder = album(10, {"1.jpg": "<html>", "2.jpg": jpeg(2)[:-4], "3.jpg": jpeg(300)})
    (folder / "4.jpg").unlink()
    info = prepared(folder).info
    assert info["dropped"] == {"unreadable image": 6, "missing image": 2}
    assert sum(info["sizes"].values()) == 6
    said = capsys.readouterr().err
    assert all(f"skipped: '{n}.jpg'" in said for n in (1, 2, 3, 4))


@pytest.mark.parametrize(("images", "limit"), [(20, 5), (140, 7)])
def test_the_limit_on_skipped_images(images, limit, album):
    folder = album(images, {f"{n}.jpg": "" for n in range(limit)})
    assert len(prepared(folder).info["skipped"]) == limit
    (folder / f"{limit}.jpg").write_bytes(b"")
    with pytest.raises(DataError, match=f"{limit + 1} of {images} images.*5%.*'0.jpg'"):
        prepared(folder)


def test_the_fingerprint_follows_content_and_not_place(album, tmp_path, jpeg):
    captions = prepared(album(5))
    moved = shutil.move(tmp_path / "album", tmp_path / "moved")
    captions.follow(open_captions([moved]))
    assert all(image.path.parent == moved for image in captions.images("train"))
    for change in ({"0.jpg": jpeg(9)}, {"captions.csv": "".join(f"{n}.jpg,A cat.\n" for n in range(5))}):
        with pytest.raises(DataError, match="prepared from other data"):
            captions.follow(open_captions([album(5, change)]))


@pytest.mark.parametrize(("content", "message"), [('{"format": 99}', "Upgrade"), ("{", "damaged")])
def test_a_newer_or_damaged_folder_is_refused(content, message, tmp_path):
    (tmp_path / "info.json").write_text(content)
    with pytest.raises(DataError, match=message):
        PreparedCaptions(tmp_path)


def test_a_source_survives_json(album):
    source = open_captions([album(3)])
    assert CaptionSource.from_json(json.loads(json.dumps(source.to_json()))) == source


def test_synthetic_pictures_are_labelled_repeatable_and_show_what_their_captions_say(tmp_path):
    source = locate_captions("synthetic", 40)
    info, again = (prepare_captions(source, CaptionOptions(), tmp_path / name) for name in "ab")
    assert info == again
    assert info["synthetic"] and "synthetic" in info["notes"][0]
    assert info["sizes"] == {"train": 32, "valid": 4, "test": 4}
    colours = {"red": "100", "green": "010", "blue": "001", "yellow": "110", "purple": "101"}
    for image in PreparedCaptions(shutil.move(tmp_path / "a", tmp_path / "moved")).images("train"):
        pixels = np.asarray(load_image(image.path))
        shape = (pixels != pixels[0, 0]).any(2)
        y, x = np.argwhere(shape).mean(0) - len(pixels) / 2
        place = ("left", "right")[int(x > 0)] if abs(x) > abs(y) else ("top", "bottom")[int(y > 0)]
        words = " ".join(image.captions).replace(".", "").split()
        assert place in words
        strong = "".join(str(int(channel > 128)) for channel in pixels[shape][0])
        assert {colours[word] for word in words if word in colours} == {strong}


@pytest.mark.parametrize(
    ("name", "images", "message"), [("cocoa", 9, "choose from"), ("synthetic", 2, "few")]
)
def test_a_wrong_name_or_size_is_refused(name, images, message):
    with pytest.raises(DataError, match=message):
        locate_captions(name, images)
