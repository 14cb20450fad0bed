"""examples/sweep.yaml, run by W&B's real agent against a loopback server."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.toy_jobs import REPOSITORY
from tests.support.wandb_server import ENTITY


def test_the_agent_fills_each_trials_run_even_if_the_store_has_its_model(server, tmp_path):
    sweep = yaml.safe_load((REPOSITORY / "examples" / "sweep.yaml").read_text())
    scale = sweep["command"].index("--scale=laptop")
    sweep["command"][scale : scale + 1] = ["--scale=demo", "--steps=3", "--test"]
    trial = {name: parameter["values"][0] for name, parameter in sweep["parameters"].items()}
    trial |= {"data.max_pairs": 50, "decoding.beam": 1, "decoding.max_length": 5}
    server.add_sweep(sweep | {"program": str(REPOSITORY / sweep["program"])}, {"new": trial, "again": trial})
    agent = subprocess.run(
        [sys.executable, "-m", "wandb", "agent", "--count", "2", f"{ENTITY}/seqrepro/sweep0"],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert agent.returncode == 0 and agent.stderr.count("started train") == 1, agent.stderr
    assert set(server.runs) == {"new", "again"}
    new, again = server.runs["new"], server.runs["again"]
    assert [step for step, _ in new.curve("train/loss")] == [1, 2, 3]
    assert again.curve("train/loss") == new.curve("train/loss")
    for run in (new, again):
        assert run.sweep == "sweep0" and run.config["model.hidden"] == run.config["model"]["hidden"] == 128
        assert run.config["data"] in run.name and run.config["recipe"] in run.group
        assert run.summary[sweep["metric"]["name"]] == new.curve("valid/perplexity")[-1][1]
        assert 0 <= run.summary["test/bleu"] < 100
