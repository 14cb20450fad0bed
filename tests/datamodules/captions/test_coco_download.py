"""Downloading COCO, from a miniature of it on a loopback server."""

import hashlib
import io
import json
import zipfile

import pytest
from PIL import Image

from datamodules.captions import caption_facts, describe_captions, locate_captions, named
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import Remote
from tests.support.file_server import FileServer, refusing_url

ENTRIES = [
    {
        "filepath": "train2014" if split == "train" else "val2014",
        "filename": f"COCO_{n}.jpg",
        "cocoid": n,
        "split": split,
        "sentences": [{"raw": "A dog."}],
    }
    for n, split in enumerate(["train"] * 10 + ["restval"] * 4 + ["val"] * 3 + ["test"] * 3)
]


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path))
    return tmp_path / "coco"


@pytest.fixture
def host(root, monkeypatch, jpeg):
    images = {f"{entry['filepath']}/{entry['filename']}": jpeg(entry["cocoid"]) for entry in ENTRIES}
    with FileServer(images) as server:

        def archive(name, files):
            content = server.files[name] = zipped(files)
            return Remote(f"{server.url}/{name}", hashlib.sha256(content).hexdigest())

        splits = archive("captions.zip", {"dataset_coco.json": json.dumps({"images": ENTRIES}), "extra": ""})
        parts = {
            part: archive(f"{part}.zip", {name: images[name] for name in images if name.startswith(part)})
            for part in ("train2014", "val2014")
        }
        monkeypatch.setattr(named, "_ARCHIVES", {"splits": splits, **parts})
        monkeypatch.setattr(named, "_ARCHIVE_BYTES", dict.fromkeys(named._ARCHIVES, 1000))
        monkeypatch.setattr(named, "_IMAGE_HOST", server.url)
        monkeypatch.setattr(named, "_ONE_BY_ONE_UP_TO", 9)
        monkeypatch.setenv("SEQREPRO_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def asked(host):
    names = [request.name for request in host.requests]
    host.requests.clear()
    return names


def files_in(root):
    return sorted(path.name for path in root.rglob("*") if path.is_file() and path.name[0] != ".")


def test_a_subset_fetches_only_its_images_and_only_once(host, root):
    assert not caption_facts("coco-subset", 6).present
    source = locate_captions("coco-subset", 6)
    assert describe_captions(source)["sizes"] == {"train": 4, "valid": 1, "test": 1}
    assert "6 of COCO's 123,287" in " ".join(source.notes)
    assert [name[-3:] for name in asked(host)] == ["zip"] + ["jpg"] * 6
    assert len(files_in(root)) == 7
    assert caption_facts("coco-subset", 6).present
    assert (locate_captions("coco-subset", 6), asked(host)) == (source, [])
    locate_captions("coco-subset", 8)
    assert len(asked(host)) == 2


def test_all_of_coco_comes_in_archives_that_are_then_deleted(host, root):
    assert describe_captions(locate_captions("coco"))["sizes"] == {"train": 14, "valid": 3, "test": 3}
    assert asked(host) == ["captions.zip", "train2014.zip", "val2014.zip"]
    assert files_in(root) == sorted(["dataset_coco.json", *(entry["filename"] for entry in ENTRIES)])


@pytest.mark.parametrize(
    ("images", "fetched", "needed"), [(2000, 0.4, 0.5), (40_000, 16.3, 20.2), (123_287, 20.2, 33.8)]
)
def test_a_plan_counts_the_archive_that_a_large_subset_needs(root, images, fetched, needed):
    facts = caption_facts("coco-subset", images)
    assert (round(facts.download_bytes / 1e9, 1), round(facts.disk_bytes / 1e9, 1)) == (fetched, needed)


def test_an_interrupted_archive_resumes(host, write, root):
    write(root, {"train2014.zip.part": host.files["train2014.zip"][:1000]})
    assert locate_captions("coco").images == 20
    assert ("train2014.zip", "bytes=1000-") in host.requests


def test_an_interrupted_subset_resumes(host, root):
    held_back = {name: host.files.pop(name) for name in list(host.files) if name.startswith("val2014/")}
    with pytest.raises(DataUnavailableError, match="404"):
        locate_captions("coco-subset", 8)
    arrived = {f"train2014/{path.name}" for path in root.glob("train2014/*.jpg")}
    host.files.update(held_back)
    host.requests.clear()
    assert describe_captions(locate_captions("coco-subset", 8))["pairs"] == 8
    assert arrived and len(asked(host)) == 8 - len(arrived)


def test_an_archive_that_the_user_fetched_is_used_and_kept(host, write, root):
    write(root, {"train2014.zip": host.files["train2014.zip"]})
    locate_captions("coco-subset", 6)
    assert not any(name.startswith("train2014") for name in asked(host))
    assert (root / "train2014.zip").is_file()


def test_an_altered_archive_is_discarded(host, root):
    host.files["captions.zip"] = host.files["captions.zip"].replace(b"dog", b"cat")
    with pytest.raises(DataUnavailableError, match="captions.zip"):
        locate_captions("coco-subset", 6)
    assert files_in(root) == []


def test_a_login_page_is_not_kept_as_an_image(host, root):
    host.files.update({name: b"<html>" for name in host.files if name.endswith(".jpg")})
    with pytest.raises(DataUnavailableError, match=r"COCO_\d+.jpg"):
        locate_captions("coco-subset", 6)
    assert files_in(root) == ["dataset_coco.json"]


def test_a_png_that_is_called_jpg_is_kept(host):
    png = io.BytesIO()
    Image.new("RGB", (8, 8)).save(png, "PNG")
    host.files.update({name: png.getvalue() for name in host.files if name.startswith("train2014/")})
    facts = describe_captions(locate_captions("coco-subset", 6))
    assert (facts["pairs"], facts["skipped"]) == (6, [])


def test_a_name_cannot_lead_out_of_the_folder(host, write, root):
    write(root, {"dataset_coco.json": json.dumps({"images": [{**ENTRIES[0], "filename": "../../x.jpg"}]})})
    with pytest.raises(DataError, match="x.jpg"):
        locate_captions("coco")
    assert asked(host) == []


def test_offline_nothing_is_asked_or_written(host, root, monkeypatch):
    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    with pytest.raises(DataUnavailableError, match="SEQREPRO_OFFLINE.*--data"):
        locate_captions("coco-subset")
    assert (asked(host), root.exists()) == ([], False)


def test_no_connection_is_the_error_on_which_callers_fall_back(host, monkeypatch):
    with refusing_url() as url:
        monkeypatch.setitem(named._ARCHIVES, "splits", Remote(f"{url}/c.zip", "0"))
        with pytest.raises(DataUnavailableError, match="c.zip"):
            locate_captions("coco-subset")


def test_a_copy_in_cocos_own_layout_needs_no_download(host, root, write, jpeg):
    for part, numbers in {"train2017": range(10), "val2017": range(10, 14)}.items():
        content = {
            "images": [{"id": n, "file_name": f"{n}.jpg"} for n in numbers],
            "annotations": [{"image_id": n, "caption": "A dog."} for n in numbers],
        }
        write(root, {f"annotations/captions_{part}.json": json.dumps(content)})
        write(root / part, {f"{n}.jpg": jpeg(n) for n in numbers})
    assert caption_facts("coco").present
    assert describe_captions(locate_captions("coco"))["sizes"] == {"train": 10, "valid": 2, "test": 2}
    assert describe_captions(locate_captions("coco-subset", 6))["sizes"] == {
        "train": 4,
        "valid": 1,
        "test": 1,
    }
    assert asked(host) == []
