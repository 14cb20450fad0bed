import bz2
import gzip
import itertools
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import DataError
from datamodules.text import lines as text_module
from datamodules.text.lines import MAX_LINE_CHARACTERS, clean_line, code_page_of, read_lines
from tests.support.corpora import save

LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\n\r\ufeff"), max_size=20))


@given(
    lines=LINES,
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    end=st.sampled_from(["\n", "\r\n"]),
    pack=st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
    block=st.sampled_from(range(64, 96, 4)),
)
def test_any_lines_come_back_however_they_were_saved(
    tmp_path, monkeypatch, lines, encoding, end, pack, block
):
    monkeypatch.setattr(text_module, "_BLOCK_BYTES", block)  # characters and line ends straddle blocks
    lines = ["first", *lines]
    path = save(tmp_path / "lines", pack("".join(line + end for line in lines).encode(encoding)))
    assert list(read_lines(path)) == lines


@pytest.mark.parametrize("separator", "\u2028\u2029\x85\f\v\r\x1c\x1e")
def test_only_a_line_feed_ends_a_line(tmp_path, separator):
    lines = list(read_lines(save(tmp_path / "a", f"one{separator}two\nthree")))
    assert lines == [f"one{separator}two", "three"]
    assert clean_line(lines[0]) == "one two"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_encodings_without_a_mark_are_recognised(tmp_path, encoding):
    lines = ["plain", "Ça coûte 3 € – l’œuf"]
    assert list(read_lines(save(tmp_path / "a", "\r\n".join(lines), encoding))) == lines


@pytest.mark.parametrize(
    ("line", "encoding"),
    [("Здравствуйте", "cp1251"), ("مرحبا كيف حالك", "cp1256"), ("你好，世界", "gbk")],
)
def test_other_code_pages_are_read_and_named(tmp_path, line, encoding):
    path = save(tmp_path / "a", line, encoding)
    assert list(read_lines(path)) == [line]
    assert line.encode(code_page_of(path)) == path.read_bytes()
    assert code_page_of(save(path, line, "utf-16")) is code_page_of(save(path, line)) is None


def test_classic_mac_line_ends_and_a_dos_end_mark(tmp_path):
    assert list(read_lines(save(tmp_path / "a", "one\rtwo\r\x1a"))) == ["one", "two"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("été\n".encode() * 19_999 + "été\n".encode("cp1252"), "line 20000, is not valid UTF-8"),
        ("été\n".encode() * 9 + "été\n".encode("cp1252"), "line 10, is not valid UTF-8"),
        ("Le vélo est là.\n".encode("cp1252") * 9999 + "été\n".encode(), "line 10000, is not valid"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0f\nsize 9\n", "git lfs pull"),
        ("one\ntwo\n".encode("utf-16")[:-1], "not valid UTF-16"),
        (gzip.compress(b"one\n" * 99)[:-9], "compressed file is damaged"),
        (b"PK\x03\x04rest", "zip archive or a spreadsheet"),
        (b"\0" * 500, "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_text_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        list(read_lines(save(tmp_path / "a", content)))


def test_the_line_limit_counts_characters(tmp_path):
    lines = read_lines(
        save(tmp_path / "a", "é" * MAX_LINE_CHARACTERS + "\n" + "a" * (MAX_LINE_CHARACTERS + 1))
    )
    assert len(next(lines)) == MAX_LINE_CHARACTERS
    with pytest.raises(DataError, match="line 2, is longer than the limit of 100,000"):
        next(lines)


def test_an_endless_line_is_refused_after_little_of_it(monkeypatch):
    monkeypatch.setattr(text_module, "_blocks", lambda _: itertools.repeat(b"a" * 1000))
    with pytest.raises(DataError, match="line 1, is longer than the limit"):
        list(read_lines("endless"))


def test_a_compressed_gigabyte_is_refused_at_its_start(tmp_path):
    megabyte = gzip.compress((b"a " * 500 + b"\n") * 1000)
    with pytest.raises(DataError, match="200 times its size"):
        list(itertools.islice(read_lines(save(tmp_path / "a.gz", megabyte * 1000)), 200_000))


@given(
    lines=st.lists(st.sampled_from(["Un été.", "猫が寝る。", "Кошка спит.", "Plain."]), max_size=30),
    at=st.integers(0, 30),
)
def test_one_stray_byte_in_utf8_is_named_wherever_it_is(tmp_path, lines, at):
    encoded = [line.encode() for line in ["Déjà.", *lines]]
    encoded.insert(at := min(at, len(encoded)), b"caf\xe9 noir")
    with pytest.raises(DataError, match=f"line {at + 1}, is not valid UTF-8"):
        list(read_lines(save(tmp_path / "a", b"\n".join(encoded))))


def test_the_encoding_is_settled_where_ascii_ends(tmp_path):
    lines = ["plain text"] * 30_000 + ["Ça coûte 3 € – l’œuf"]
    assert list(read_lines(save(tmp_path / "a", "\n".join(lines), "cp1252"))) == lines


@pytest.mark.parametrize("text", ["", "   ", "\u200f", "\u200c \xa0", "\ufeff\x00"])
def test_a_line_with_nothing_visible_cleans_to_nothing(text):
    assert clean_line(text) == ""


def test_cleaning_keeps_spelling_and_drops_what_cannot_be_seen():
    assert (
        clean_line(" e\u0301te\u0301\xa0! \x1b[1;31mm²\x1b[0m… می\u200cروم\u200f") == "été ! m²… می\u200cروم"
    )


@given(st.text())
def test_cleaning_gives_one_line_and_is_finished_in_one_pass(text):
    clean = clean_line(text)
    assert clean_line(clean) == clean
    assert len(clean.splitlines()) <= 1
    assert "\t" not in clean
