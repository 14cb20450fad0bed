import gzip
import hashlib
import io
import json
import socket
import tarfile
import zipfile
from pathlib import Path

import pytest

from datamodules.corpora import (
    CorpusOptions,
    corpus_facts,
    describe_corpus,
    locate_corpus,
    open_corpus,
    wmt14,
)
from datamodules.corpora.readers import read_aligned
from datamodules.corpora.select import Selection
from datamodules.errors import DataError, DataUnavailableError
from datamodules.text.lines import clean_line
from tests.support.corpora import PAIRS, numbered_pairs, save, save_aligned, save_parquet
from tests.support.file_server import FileServer

EN_FR = ("en", "fr")


def save_sgm(path, sentences):
    segments = "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(sentences, 1))
    save(path, f'<refset setid="news">\n<doc docid="a">\n<p>\n{segments}</p>\n</doc>\n</refset>\n')


def save_shards(folder):
    for shard, label in enumerate(("europarl", "crawl")):
        save_parquet(folder / f"fr-en/train-0000{shard}-of-00002.parquet", numbered_pairs(50, label))
    save_parquet(folder / "fr-en/validation-00000-of-00001.parquet", numbered_pairs(4, "2013"))
    save_parquet(folder / "fr-en/test-00000-of-00001.parquet", [*PAIRS, ("A stray\rreturn", "Un retour")])


def save_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.fixture
def unpacked(home):
    folder = home / "wmt14"
    save_aligned(folder / "training/europarl-v7.fr-en", numbered_pairs(300, "europarl"))
    save_aligned(folder / "training/europarl-v7.de-en", numbered_pairs(9), ("en", "de"))
    save_aligned(folder / "giga-fren.release2.fixed", numbered_pairs(100, "giga"))
    for year in (2011, 2012, 2013):
        save_aligned(folder / f"dev/newstest{year}", numbered_pairs(2, str(year)))
    for place, pairs in {"test": PAIRS[:5], "test-full": PAIRS}.items():
        save_sgm(folder / place / "newstest2014-fren-src.en.sgm", [en for en, _ in pairs])
        save_sgm(folder / place / "newstest2014-fren-ref.fr.sgm", [fr for _, fr in pairs])
    return folder


def lines_of(source, split, **options):
    return [
        line
        for one in Selection(source, CorpusOptions(**options))
        if one.split == split
        for line in one.lines
    ]


def test_the_unpacked_archives_give_both_validation_years_and_the_full_test_set(unpacked):
    source = locate_corpus("wmt14", EN_FR)
    assert describe_corpus(source)["sizes"] == {"train": 400, "valid": 4, "test": 12}
    assert [line.split()[2] for line in lines_of(source, "valid")] == ["2012", "2012", "2013", "2013"]
    assert lines_of(source, "test") == ["\t".join(pair) for pair in PAIRS]
    assert "lacks WMT'14's commoncrawl" in source.notes[0]
    assert open_corpus([unpacked]) == source


def test_french_to_english_swaps_the_sides(unpacked):
    assert lines_of(locate_corpus("wmt14", ("fr", "en")), "test") == [f"{fr}\t{en}" for en, fr in PAIRS]


def test_the_draw_is_seeded_exact_and_from_every_corpus(unpacked):
    source = locate_corpus("wmt14", EN_FR)
    drawn = lines_of(source, "train", max_pairs=200)
    assert len(set(drawn)) == 200
    assert 35 <= sum("giga" in line for line in drawn) <= 65
    assert (
        drawn == lines_of(source, "train", max_pairs=200) != lines_of(source, "train", max_pairs=200, seed=2)
    )
    assert "200 of 400 clean pairs" in describe_corpus(source, CorpusOptions(max_pairs=200))["notes"][-1]


def test_noise_is_dropped_before_the_draw_and_never_from_the_test_set(unpacked):
    save(
        unpacked / "commoncrawl.fr-en.en", b"one\nbad \xff byte\n\n" + b"long " * 30_000 + b"\nkept\rwhole\n"
    )
    save(unpacked / "commoncrawl.fr-en.fr", "mot " * 10 + "\noctet\nvide\n" + "long " * 30_000 + "\ngardé\n")
    facts = describe_corpus(locate_corpus("wmt14", EN_FR), CorpusOptions(max_words=5, max_pairs=400))
    reasons = ("length ratio", "broken characters", "empty side", "too long", "not drawn")
    assert facts["dropped"] == dict.fromkeys(reasons, 1)
    assert facts["sizes"] == {"train": 400, "valid": 4, "test": 12}


@pytest.mark.parametrize(
    ("pattern", "cause"), [("giga*.fr", "lacks giga-fren.release2.fixed.fr"), ("test*/*", "lacks test-full")]
)
def test_a_missing_file_is_named(unpacked, pattern, cause):
    for path in unpacked.glob(pattern):
        path.unlink()
    with pytest.raises(DataError, match=cause):
        locate_corpus("wmt14", EN_FR)


def test_parquet_shards_are_read_and_newstest2012_is_added_where_present(home):
    save_shards(home / "wmt14")
    source = locate_corpus("wmt14", EN_FR)
    assert describe_corpus(source)["sizes"] == {"train": 100, "valid": 4, "test": 13}
    assert any("newstest2013 alone" in note for note in source.notes)
    assert open_corpus([home / "wmt14"]) == open_corpus([home / "wmt14/fr-en"]) == source
    save_aligned(home / "wmt14/dev/newstest2012", numbered_pairs(3))
    assert describe_corpus(locate_corpus("wmt14", EN_FR))["sizes"]["valid"] == 7


def test_the_papers_selection_is_read_from_its_archives(home):
    sides = {"en": b"Tom &amp; Mary &apos;s cat .\n", "fr": b"Le chat d&apos; ici .\n"}
    files = {
        f"bitexts.selected/{stem}.{lang}.gz": gzip.compress(text)
        for stem in wmt14._SELECTED
        for lang, text in sides.items()
    }
    save_archive(home / "wmt14/bitexts.tgz", files)
    held_out = {f"dev/{stem}.{lang}": sides[lang] for stem in ("ntst1213", "ntst14") for lang in sides}
    save_archive(home / "wmt14/dev+test.tgz", held_out)
    facts = describe_corpus(locate_corpus("wmt14", EN_FR))
    assert facts["tokenized"]
    assert facts["sizes"] == {"train": 6, "valid": 1, "test": 1}
    assert facts["examples"]["test"] == [["Tom & Mary 's cat .", "Le chat d' ici ."]]


def test_a_damaged_archive_is_named(home):
    save(home / "wmt14/bitexts.tgz", gzip.compress(b"not an archive"))
    with pytest.raises(DataError, match="Cannot unpack .*bitexts.tgz"):
        locate_corpus("wmt14", EN_FR)


def test_a_users_file_called_crawl_is_not_taken_for_the_selection(tmp_path):
    save_aligned(tmp_path / "corpus/crawl", PAIRS)
    assert open_corpus([tmp_path / "corpus"]).kind == "own"


@pytest.fixture
def hub(online, tmp_path, monkeypatch):
    """Serves the shards at the pinned revision alone. The client may reach no other host."""
    from huggingface_hub import constants

    save_shards(tmp_path / "hub")
    shards = {f"fr-en/{path.name}": path.read_bytes() for path in (tmp_path / "hub/fr-en").iterdir()}
    shards["de-en/test-00000-of-00001.parquet"] = b"another pair"
    tree = [{"type": "file", "path": name, "size": len(shards[name]), "oid": "0" * 40} for name in shards]
    revision, look_up = wmt14._HUB_REVISION, socket.getaddrinfo
    files = {f"datasets/wmt/wmt14/resolve/{revision}/{name}": content for name, content in shards.items()}
    files[f"api/datasets/wmt/wmt14/tree/{revision}"] = json.dumps(tree).encode()
    with FileServer(files) as server:

        def only_this_server(host, port, *rest, **options):
            if f"http://{host}:{port}" != server.url:
                pytest.fail(f"a request went to {host}:{port}")
            return look_up(host, port, *rest, **options)

        server.headers = {"X-Repo-Commit": revision}
        monkeypatch.setattr(socket, "getaddrinfo", only_this_server)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


def test_the_hubs_shards_land_in_the_data_folder_together_and_once(hub, home, monkeypatch):
    late = next(name for name in hub.files if "train-00001" in name)
    held_back = hub.files.pop(late)
    for status in (None, 400):  # a shard is missing, and then the whole Hub fails
        hub.status = status
        with pytest.raises(DataUnavailableError, match="wmt/wmt14.*Parquet.*training/.*bitexts.tgz"):
            locate_corpus("wmt14", EN_FR)
        assert not corpus_facts("wmt14").present()
    hub.files[late], hub.status = held_back, None
    source = locate_corpus("wmt14", EN_FR)
    assert describe_corpus(source)["sizes"] == {"train": 100, "valid": 4, "test": 13}
    assert {Path(part.paths[0]).parent for part in source.parts} == {home / "wmt14/fr-en"}
    assert not any("de-en" in request.name for request in hub.requests)
    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    assert locate_corpus("wmt14", EN_FR) == source


def test_the_first_releases_download_is_still_read(home):
    import pyarrow as pa

    table = pa.table({"translation": [{"en": en, "fr": fr} for en, fr in PAIRS]})
    splits = {split: {"files": ["a.arrow"], "pairs": 12} for split in ("train", "validation", "test")}
    save(home / "wmt14/huggingface.json", json.dumps({"format": 1, "splits": splits}))
    with pa.ipc.new_stream(str(home / "wmt14/a.arrow"), table.schema) as writer:
        writer.write_table(table)
    assert lines_of(locate_corpus("wmt14", EN_FR), "test") == ["\t".join(pair) for pair in PAIRS]


@pytest.mark.parametrize("served", ["training-parallel-nc-v9.zip", "training-parallel-nc-v9.tgz"])
def test_news_commentary_is_fetched_from_either_host(online, tmp_path, monkeypatch, served):
    archives, files = {split: wmt14._news_archives(split) for split in ("train", "valid", "test")}, {}
    for split, pairs in {"train": numbered_pairs(30), "valid": PAIRS[:4], "test": PAIRS[4:]}.items():
        remotes, members = archives[split]
        for index, archive in enumerate(remotes):
            path = tmp_path / Path(archive.url).name
            line = "{}\n" if split == "train" else "<seg>{}</seg>\n"
            texts = ("".join(line.format(pair[side]) for pair in pairs).encode() for side in (0, 1))
            save_archive(
                path,
                {
                    f"in/{name}": text
                    for name, text in zip(
                        sorted(members, key=lambda name: name.endswith((".fr", ".fr.sgm"))),
                        texts,
                        strict=True,
                    )
                },
            )
            digest = hashlib.new("sha256" if split == "train" else "md5", path.read_bytes())
            remotes[index] = archive._replace(check=digest.hexdigest())
            if split != "train" or path.name == served:
                files[path.name] = path.read_bytes()
    monkeypatch.setattr(wmt14, "_news_archives", archives.get)
    assert not corpus_facts("news-commentary").present()
    with FileServer(files) as server:
        monkeypatch.setenv("SEQREPRO_NEWS_COMMENTARY_URL", server.url)
        source = locate_corpus("news-commentary", EN_FR)
    assert describe_corpus(source)["sizes"] == {"train": 30, "valid": 4, "test": 8}
    assert lines_of(source, "valid")[0] == "\t".join(PAIRS[0])
    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    assert corpus_facts("news-commentary").present()
    assert locate_corpus("news-commentary", EN_FR) == source


def test_news_commentary_uses_a_copy_of_wmt14_or_says_what_to_supply(unpacked):
    with pytest.raises(DataUnavailableError, match="SEQREPRO_OFFLINE.*training-parallel-nc-v9.tgz"):
        locate_corpus("news-commentary", EN_FR)
    save_aligned(unpacked / "training/news-commentary-v9.fr-en", numbered_pairs(30))
    assert describe_corpus(locate_corpus("news-commentary", EN_FR))["sizes"] == {
        "train": 30,
        "valid": 2,
        "test": 12,
    }


def test_cross_entropy_selection_takes_exactly_the_pairs_most_like_validation(unpacked):
    save_aligned(unpacked / "dev/newstest2013", numbered_pairs(40, "giga"))
    source = locate_corpus("wmt14", EN_FR)
    chosen = lines_of(source, "train", max_pairs=90, selection="cross-entropy")
    assert len(set(chosen)) == 90 and all("giga" in line for line in chosen)
    facts = describe_corpus(source, CorpusOptions(max_pairs=90, selection="cross-entropy"))
    assert sum(part["pairs"] for part in facts["read"] if part["split"] == "train") == 400


def test_without_a_validation_set_cross_entropy_selection_aims_at_the_held_out_pairs(tmp_path):
    save_aligned(tmp_path / "corpus/text", numbered_pairs(300))
    source, options = open_corpus([tmp_path / "corpus"]), {"max_pairs": 90, "selection": "cross-entropy"}
    chosen, valid = (lines_of(source, split, **options) for split in ("train", "valid"))
    assert len(set(chosen)) == 90 and valid == lines_of(source, "valid") and not set(chosen) & set(valid)
    assert sum(part["pairs"] for part in describe_corpus(source, CorpusOptions(**options))["read"]) == 300


def test_real_sgm_files_equal_their_plain_twins(real_data):
    for year in (2012, 2013):
        plain, sgm = (
            [
                tuple(map(clean_line, pair))
                for pair in read_aligned([f"{real_data}/wmt14/dev/newstest{year}{end}" for end in ends])
            ]
            for ends in ((".en", ".fr"), ("-src.en.sgm", "-ref.fr.sgm"))
        )
        assert len(sgm) >= 3000
        assert sgm == plain


def test_the_real_folder_has_the_papers_validation_and_test_sets(real_data):
    sizes = {"valid": 0, "test": 0}
    for part in open_corpus([real_data / "wmt14"]).parts:
        if part.split != "train":
            sizes[part.split] += len(list(read_aligned(part.paths)))
    assert sizes == {"valid": 6003, "test": 3003}
