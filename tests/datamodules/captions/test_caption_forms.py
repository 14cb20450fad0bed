"""The same captioned images in every form that users have them."""

import csv
import gzip
import io
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.captions import describe_captions, looks_like_captions, open_captions, ptb_tokenize
from datamodules.captions.preparation import collect
from datamodules.errors import DataError
from datamodules.text.lines import clean_line

CAPTIONS = [
    ["A dog runs on the beach.", "A wet dog."],
    ["A café, with two red chairs.", "Chairs in the sun."],
    ['A sign that says "stop" here.', "A red sign."],
    ["A child's toy; it is blue.", "NA"],
    ["2 men near 1,000 boats.", "A full harbour."],
    ["A cat sleeps.", "A cat on a mat."],
]
SPLITS = ["train"] * 4 + ["valid", "test"]
NUMBERS = range(len(CAPTIONS))
PAIRS = [(f"{number}.jpg", text) for number in NUMBERS for text in CAPTIONS[number]]
HEADED = [("image", "caption"), *PAIRS]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def lines(pattern):
    return "".join(pattern.format(name, row % 2, text) + "\n" for row, (name, text) in enumerate(PAIRS))


def coco(numbers=NUMBERS, captions=CAPTIONS, id_type=int):
    annotations = [{"image_id": 100 + n, "caption": text} for n in numbers for text in captions[n]]
    images = [{"id": id_type(100 + n), "file_name": f"{n}.jpg"} for n in numbers]
    return json.dumps({"images": images, "annotations": annotations}, ensure_ascii=False)


def karpathy(captions=CAPTIONS, **changes):
    images = [
        {
            "filepath": "val2014",
            "filename": f"{n}.jpg",
            "cocoid": 100 + n,
            "split": ["train", "train", "restval", "restval", "val", "test"][n],
            "sentences": [{"raw": text, "tokens": ["unused"]} for text in captions[n]],
            **changes,
        }
        for n in NUMBERS
    ]
    return json.dumps({"images": images})


def records(captions=CAPTIONS):
    return [{"image": f"{n}.jpg", "caption": captions[n]} for n in NUMBERS]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), content)
    return content.getvalue()


@pytest.fixture(scope="module")
def photos(jpeg):
    return lambda folder, numbers=NUMBERS: {f"{folder}/{n}.jpg": jpeg(n) for n in numbers}


@pytest.fixture(scope="module")
def read(jpeg):
    """A function from paths to their photographs, in order of the number that each shows."""

    def photographs(*paths):
        numbers = {jpeg(n): n for n in NUMBERS}
        with tempfile.TemporaryDirectory() as scratch:
            found = collect(open_captions(paths), 1, Path(scratch), 1)[0]
            return sorted(found, key=lambda one: numbers[one.image.read_bytes()])

    return photographs


def captions_of(photographs):
    return [one.captions for one in photographs]


def splits_of(photographs):
    return [one.split for one in photographs]


FILES = {
    "plain.csv": table(HEADED),
    "headerless.csv": table(PAIRS),
    "swapped.csv": table(row[::-1] for row in HEADED),
    "semicolons.csv": table(HEADED, delimiter=";").encode("cp1252"),
    "marked.csv": table(HEADED, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "titled.csv": table([("My photographs", ""), (), ("File Name", "Description"), *PAIRS]),
    "french.csv": table([("fichier", "légende"), *PAIRS]),
    "indexed.csv": table([("", "image", "caption"), *((row, *pair) for row, pair in enumerate(PAIRS))]),
    "wide.csv": table([("image", "caption_0", "caption_1"), *((f"{n}.jpg", *CAPTIONS[n]) for n in NUMBERS)]),
    "pandas.csv": table([("filename", "raw"), *((f"{n}.jpg", CAPTIONS[n]) for n in NUMBERS)]),
    "stems.csv": table([("image_id", "caption"), *((name[:-4], text) for name, text in PAIRS)]),
    "windows.csv": table((f"C:\\Users\\me\\Images\\{name.upper()}", text) for name, text in PAIRS),
    "packed.csv.gz": gzip.compress(table(HEADED).encode()),
    "plain.tsv": lines("{0}\t{2}"),
    "unicode.txt": table(HEADED, delimiter="\t").encode("utf-16"),
    "Flickr8k.token.txt": lines("{0}#{1}\t{2}"),
    "resaved.token.txt": table(((f"{name}#0", text) for name, text in PAIRS), delimiter="\t"),
    "spaced.token": lines("{0}#1{1} {2}"),
    "results.csv": "image_name| comment_number| comment\n" + lines("{0}| {1}| {2}"),
    "metadata.jsonl": json_lines({"file_name": name, "text": text} for name, text in PAIRS),
    "LISTS.JSONL": json_lines([{"image": "0.jpg"}, *records()]),
    "records.json": json.dumps(records()),
    "coco.json": coco(),
    "notepad.json": coco().encode("cp1252"),
    "wide.json": coco().encode("utf-16"),
    "dataset_coco.json": karpathy(),
    "paths.parquet": parquet(records()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_folder_of_images_with_a_captions_file(name, tmp_path, write, photos, read):
    write(tmp_path, {**photos("Images"), name: FILES[name], "readme.txt": "Photographs of mine."})
    assert looks_like_captions([tmp_path])
    assert captions_of(read(tmp_path)) == CAPTIONS


@pytest.mark.parametrize("name", ["plain.csv", "coco.json", "dataset_coco.json", "records.json"])
def test_captions_and_images_given_apart_in_either_order(name, tmp_path, write, photos, read):
    write(tmp_path, {**photos("pictures"), f"text/{name}": FILES[name]})
    paths = [tmp_path / "text" / name, tmp_path / "pictures"]
    assert captions_of(read(*paths)) == captions_of(read(*reversed(paths))) == CAPTIONS
    with pytest.raises(DataError, match="give the folder of images as a second path"):
        read(paths[0])


@pytest.mark.parametrize(("year", "under"), [(2014, "."), (2017, "."), (2017, "images")])
def test_cocos_own_layout(year, under, tmp_path, write, photos, read):
    other_release = 2014 + 2017 - year
    files = {
        **photos(f"{under}/train{year}", range(4)),
        **photos(f"{under}/val{year}", [4, 5]),
        f"annotations/captions_train{year}.json": coco(range(4)),
        f"annotations/captions_val{year}.json": coco([4, 5], id_type=float),
        f"annotations/captions_val{other_release}.json": coco([0, 1]),
        f"annotations/instances_val{year}.json": '{"images": [], "annotations": [{"bbox": []}]}',
    }
    found = read(write(tmp_path, files))
    assert captions_of(found) == CAPTIONS
    assert [one.image_id for one in found] == [100 + n for n in NUMBERS]
    assert splits_of(found[:4]) == ["train"] * 4
    assert sorted(splits_of(found[4:])) == ["test", "valid"]


def test_a_karpathy_file_decides_the_splits_and_restval_is_trained_on(tmp_path, write, photos, read):
    files = {"dataset_coco.json": karpathy(), "annotations/captions_val2014.json": coco()}
    files["dataset_flickr8k.json"] = karpathy(filename="other.jpg")
    found = read(write(tmp_path, {**photos("val2014"), **files}))
    assert [(one.split, one.image_id) for one in found] == [(SPLITS[n], 100 + n) for n in NUMBERS]


def test_flickr8k_as_it_unpacks(tmp_path, write, photos, read):
    text = {
        "Flickr8k.token.txt": lines("{0}#{1}\t{2}") + '9.jpg.1#0\t" A picture that is not there .\n',
        "Flickr8k.lemma.token.txt": lines("{0}#{1}\tA dog run"),
        "ExpertAnnotations.txt": "0.jpg\t1.jpg#2\t1\t1\t2\n",
        "Flickr_8k.trainImages.txt": "0.jpg\n1.jpg\n2.jpg\n3.jpg\n",
        "Flickr_8k.devImages.txt": "4.jpg\n",
        "Flickr_8k.testImages.txt": "5.jpg\n",
    }
    write(tmp_path / "Flickr8k_text", text)
    found = read(write(tmp_path, {**photos("Flicker8k_Dataset"), "__MACOSX/Flicker8k_Dataset/0.jpg": "x"}))
    assert (captions_of(found), splits_of(found)) == (CAPTIONS, SPLITS)


@pytest.mark.parametrize("form", ["row per caption", "row per image", "image folder", "saved to disk"])
def test_hugging_face_sets(form, tmp_path, write, jpeg, read):
    for split, numbers in {"train": range(4), "validation": [4], "test": [5]}.items():
        rows = [{"image": {"bytes": jpeg(n), "path": None}, "cocoid": 100 + n} for n in numbers]
        by_image = [{**row, "sentences_raw": CAPTIONS[n]} for row, n in zip(rows, numbers, strict=True)]
        if form == "row per caption":
            rows = [{**rows[i], "caption": text} for i, n in enumerate(numbers) for text in CAPTIONS[n]]
            write(tmp_path, {f"data/{split}-0000{i}-of-00002.parquet": parquet(rows[i::2]) for i in (0, 1)})
        elif form == "row per image":
            write(tmp_path, {f"data/{split}-00000-of-00001-0a1b.parquet": parquet(by_image)})
        elif form == "image folder":
            pairs = [(f"{i}.jpg", text) for i, n in enumerate(numbers) for text in CAPTIONS[n]]
            files = {f"{i}.jpg": jpeg(n) for i, n in enumerate(numbers)}  # each split has a 0.jpg
            write(tmp_path / split, {**files, "metadata.csv": table([("file_name", "text"), *pairs])})
        else:
            from datasets import Dataset, Image

            Dataset.from_list(by_image).cast_column("image", Image()).save_to_disk(tmp_path / split)
    found = read(tmp_path)
    assert (captions_of(found), splits_of(found)) == (CAPTIONS, SPLITS)
    assert form == "image folder" or [one.image_id for one in found] == [100 + n for n in NUMBERS]


def test_a_split_column(tmp_path, write, photos, read):
    names = ["Train", "train", "training", "", "val", "TEST"]
    rows = [("image", "Split", "caption"), *((name, names[int(name[0])], text) for name, text in PAIRS)]
    assert splits_of(read(write(tmp_path, {**photos("."), "c.csv": table(rows)}))) == SPLITS


def test_unquoted_commas_stay_in_the_caption(tmp_path, write, photos, read):
    text = "image,caption\n0.jpg,A dog\n1.jpg,Red, white, and blue\n2.jpg,A cat\n"
    found = read(write(tmp_path, {**photos("."), "c.csv": text}))
    assert captions_of(found) == [["A dog"], ["Red, white, and blue"], ["A cat"]]


def test_the_checksum_is_of_the_content_whatever_the_form(tmp_path, write, photos):
    forms = {name: FILES[name] for name in ("plain.csv", "coco.json", "paths.parquet")}
    write(tmp_path, {**photos("."), **forms, "less.csv": table(HEADED[:-1])})
    sums = [describe_captions(open_captions([tmp_path / name]))["sha256"] for name in [*forms, "less.csv"]]
    assert sums[0] == sums[1] == sums[2] != sums[3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "found no captions"),
        ({"a.csv": table(HEADED), "b.csv": table(HEADED[:-1])}, "both .*a.csv and .*b.csv"),
        ({"c.csv": "image,caption\n"}, "lists no captioned images"),
        ({"c.csv": "image,caption\n0.jpg,\n1.jpg,...\n2.jpg,\n"}, "3 captions in .*c.csv are empty"),
        ({"c.csv": "image,caption\n0.jpg,A dog\n1.jpg,A cat\n"}, "only 2 different usable images"),
        ({"c.csv": "0.jpg,A dog,Un chien\n1.jpg,A cat,Un chat\n"}, "cannot tell which column"),
        ({"c.csv": "0.jpg,true\n1.jpg,false\n"}, "cannot tell which column"),
        ({"c.csv": "image,caption,split\n0.jpg,A dog,later\n"}, "row 2: unknown split 'later'"),
        ({"c.csv": "image,caption,split\n0.jpg,A,train\n0.jpg,B,test\n"}, "0.jpg' is in two splits"),
        ({"c.csv": "image,caption,split\n0.jpg,A,test\n1.jpg,A,B,test\n"}, "row 3 has 4 cells"),
        ({"c.csv": table(HEADED), "copies/0.jpg": "x"}, "'0.jpg' could be .* or "),
        ({"captions_val2017.json": coco()[:-9]}, "not valid JSON"),
        ({"c.json": coco().replace('"id": 101', '"id": 100')}, "id 100 to two images"),
        ({"c.json": coco().replace('"image_id"', '"image"')}, "lacks 'image_id'"),
        ({"dataset_coco.json": karpathy(sentences=[{}])}, "lacks 'raw'"),
        ({"dataset_coco.json": karpathy(split="later")}, "unknown split 'later'"),
        ({"a.parquet": parquet(records()), "b.parquet": b"PAR1"}, "b.parquet is damaged"),
        ({"a.parquet": parquet(records()).replace(b"wet", b"w\xfft")}, "a.parquet is damaged"),
    ],
)
def test_faulty_sets_are_refused_with_the_cause(files, message, tmp_path, write, photos, read):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, {**photos("Images"), **files}))


@pytest.mark.parametrize(
    "files",
    [
        {"train.en": "See logo.png\n", "train.fr": "Voir logo.png\n", "logo.png": "x"},
        {"pairs.tsv": "A dog.\tUn chien.\n"},
        {"pairs.csv": "name,text,translation\ngreeting,Hello,Bonjour\n"},
        {"train.parquet": parquet([{"translation": {"en": "A dog.", "fr": "Un chien."}}])},
        {"pairs.json": '[{"en": "A dog.", "fr": "Un chien."}]'},
    ],
)
def test_parallel_text_is_not_taken_for_captions(files, tmp_path, write):
    assert not looks_like_captions([write(tmp_path, files)])
    assert not looks_like_captions([tmp_path / next(iter(files))])


def test_the_real_sample_reads_alike_by_karpathys_file_and_by_cocos(real_data):
    root = real_data / "coco-sample"
    ours = describe_captions(open_captions([root]))
    cocos = describe_captions(open_captions(sorted(root.glob("annotations/captions_*.json"))))
    assert ours["sizes"] == {"train": 1223, "valid": 172, "test": 200}
    assert (ours["pairs"], ours["dropped"]) == (7977, {})
    assert (cocos["kind"], cocos["sha256"]) == ("coco", ours["sha256"])


@pytest.fixture(scope="module")
def album(tmp_path_factory, write, photos):
    return write(tmp_path_factory.mktemp("album"), photos("val2014"))


def rows_of(captions):
    return [("image", "caption"), *((f"{n}.jpg", text) for n in NUMBERS for text in captions[n])]


WRITERS = {
    "commas.csv": lambda captions: table(rows_of(captions)),
    "semicolons.csv": lambda captions: table(rows_of(captions), delimiter=";"),
    "quoted.tsv": lambda captions: table(rows_of(captions), delimiter="\t", quoting=csv.QUOTE_ALL),
    "lists.jsonl": lambda captions: json_lines(records(captions)),
    "coco.json": lambda captions: coco(captions=captions),
    "karpathy.json": karpathy,
    "rows.parquet": lambda captions: parquet(records(captions)),
}
any_caption = (
    st.text("ab é犬,;|\t\n\"'#[].\\\u2028", max_size=12).map(lambda text: text + "dog").filter(ptb_tokenize)
)


@pytest.mark.parametrize("name", WRITERS)
@given(texts=st.lists(any_caption, min_size=1, max_size=2))
def test_any_captions_come_back_among_ordinary_ones(name, texts, album, write, read):
    if name.endswith(".tsv"):  # A cell with a line break and a tab is taken for rows joined by stray quotes.
        texts = [text.replace("\t", " ") if "\n" in text else text for text in texts]
    captions = [texts, *CAPTIONS[1:]]
    write(album, {name: WRITERS[name](captions)})
    assert captions_of(read(album / name)) == [list(map(clean_line, group)) for group in captions]


@pytest.mark.parametrize("name", [*WRITERS, "Flickr8k.token.txt"])
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(name, data, album, write, read):
    content = WRITERS[name](CAPTIONS) if name in WRITERS else FILES[name]
    content = bytearray(content if isinstance(content, bytes) else content.encode())
    start = data.draw(st.integers(0, len(content)))
    junk = st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b",", b"\0", b"null", b"[", b"/"])
    content[start : start + data.draw(st.sampled_from([0, 1, 5, 10**6]))] = data.draw(junk)
    write(album, {name: bytes(content)})
    with suppress(DataError):
        assert set(splits_of(read(album / name))) == set(SPLITS)


any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("raw"), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("key", ["filepath", "filename", "cocoid", "split", "sentences"])
@given(value=any_json)
def test_a_value_of_the_wrong_type_never_crashes(key, value, album, write, read):
    content = json.loads(karpathy())
    content["images"][0][key] = value
    write(album, {"dataset_coco.json": json.dumps(content)})
    with suppress(DataError):
        assert captions_of(read(album / "dataset_coco.json"))[-5:] == CAPTIONS[1:]
