import sys
from pathlib import Path

from benchmarks.toolkits import data, session
from benchmarks.toolkits.__main__ import main


def test_both_toolkits_train_on_the_same_aligned_runs_of_one_to_four_pairs(tmp_path, monkeypatch, capsys):
    pieces = tmp_path / "pieces"
    pieces.mkdir()
    (pieces / "train.source").write_text("".join(f"s{number} .\n" for number in range(60)))
    (pieces / "train.target").write_text("".join(f"t{number} .\n" for number in range(60)))
    requests = {}

    def measure(entrants, rounds):
        requests.update({name: entrant.request for name, entrant in entrants.items()})
        for request in requests.values():
            Path(request.folder).mkdir(parents=True)
        size = dict.fromkeys(("parameters", "source_weights", "target_weights", "peak_megabytes"), 1)
        return {name: size | {"rounds": [{"tokens_per_second": 100}]} for name in entrants}

    monkeypatch.setattr(data, "prepare", lambda *_: pieces)
    monkeypatch.setattr(session, "interpreter", lambda *_: Path(sys.executable))
    monkeypatch.setattr(session, "measure", measure)
    monkeypatch.setattr(session.Session, "_matmul_gflops", 1.0)
    assert main(["--only", "joined", "--home", str(tmp_path)]) == 0
    assert "**Training on joined sentences, attention, width 128**" in capsys.readouterr().out

    ours, theirs = requests.pop("ours"), requests.pop("opennmt")
    assert not requests and ours.data == theirs.data and ours.task == theirs.task == "throughput"
    sources, targets = ours.lines("train.source"), ours.lines("train.target")
    assert len(sources) == 60 and {line.count(".") for line in sources} == {1, 2, 3, 4}
    assert [line.replace("s", "t") for line in sources] == targets
