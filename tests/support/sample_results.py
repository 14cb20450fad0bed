"""Made-up results for testing the renderers. No number here was measured."""

import contextlib
import itertools
import json
import math
import random

from reports.build import build_index, build_report
from reports.files import load_results, run_folders, save_results
from reports.schema import (
    Alignment,
    AlignmentFigure,
    Choice,
    Claim,
    Column,
    Data,
    EvaluationSet,
    LineFigure,
    Point,
    Provenance,
    Results,
    Row,
    ScatterFigure,
    Series,
    Side,
    Table,
    TrainedModel,
)

HOSTILE = (
    '=1+1 </script><script>window.hacked=1</script><img src=x onerror="window.hacked=1"> | *a* _b_ `c` '
    "[link](javascript:x) https://example.invalid \\input{x} $x^$ 50% & {{ 7*7 }} [red]z\x1b[2J\u202e\n# next"
)
ARABIC = "ذهب الولد الصغير إلى المدرسة في الصباح ."
_ENGLISH = "the a dog cat man child sees follows carries small black old garden street near with"
_FRENCH = "le un chien chat homme élève voit suit porte petit noir vieux jardin rue près avec"
_WORDS = dict(zip(_ENGLISH.split(), _FRENCH.split(), strict=True))


def alignment(source, target):
    source, target = source.split(), target.split()
    near = [
        [math.exp(-2 * (x - y * len(source) / len(target)) ** 2) + 1e-9 for x in range(len(source))]
        for y in range(len(target))
    ]
    weights = [[round(weight / sum(row), 3) for weight in row] for row in near]
    return Alignment(source=source, target=target, weights=weights)


def translation_run(store, name="sutskever2014-laptop", sentences=30, figures=True, grid=True):
    """Write a run with a list table, a grid, every verdict and every kind of figure. Returns its folder."""
    folder = store / name
    folder.mkdir(parents=True)
    rng = random.Random(1)
    sources = [" ".join(rng.choices(list(_WORDS), k=rng.randint(4, 30))) for _ in range(sentences)]
    references = [" ".join(_WORDS[word] for word in source.split()) for source in sources]
    sources[:2] = ["the small boy went to school in the morning .", "the black cat sees the dog"]
    references[:2] = [ARABIC, "le chat noir voit le chien"]
    items = [
        {"source": s, "references": [r], "image": None} for s, r in zip(sources, references, strict=True)
    ]
    _write_lines(folder / "test.jsonl", map(json.dumps, items))

    def row(row_id, label, ensemble, beam, published=None, first_outputs=(ARABIC, references[1])):
        bleu = 27 + 3 * math.log(ensemble + 1) - 2 / beam - 4 * ("forward" in row_id)
        outputs = [
            " ".join(
                word if rng.random() < 0.85 else rng.choice(list(_WORDS.values())) for word in text.split()
            )
            for text in references
        ]
        outputs[:2] = first_outputs
        _write_lines(folder / f"{row_id}.txt", outputs)
        if row_id == "reversed":
            lines = (alignment(*pair).model_dump_json() for pair in zip(sources, outputs, strict=True))
            _write_lines(folder / "reversed.jsonl", lines)
        return Row(
            id=row_id,
            label=label,
            published=published,
            published_scores={"bleu_tokenized": published} if published else {},
            scores={"bleu": bleu, "bleu_tokenized": bleu + 0.5, "chrf": bleu + 22}
            | {"length_ratio": 1.01 - beam / 500, "sentences_per_second": 900 / ensemble / beam**0.7},
            hypotheses=f"{row_id}.txt",
            alignments="reversed.jsonl" if row_id == "reversed" else None,
            models=[f"../jobs/train-{member}/model" for member in range(ensemble)],
            system="sutskever",
            ensemble=ensemble,
            beam=beam,
            alpha=0,
        )

    wrong = ("Sam " + ARABIC.replace("الصغير", "الكبير"), "le chat vieux voit le chien")
    listed = [
        Row(
            id="baseline",
            label="Phrase-based baseline",
            published=33.3,
            published_scores={"bleu_tokenized": 33.3},
        ),
        row("forward", "Single forward LSTM, beam 12", 1, 12, 26.17, wrong),
        row("reversed", "Single reversed LSTM, beam 12", 1, 12, 30.59),
        row("ensemble", "Ensemble of 5 reversed LSTMs, beam 2", 5, 2, 34.5),
    ]
    sizes = [(size, beam) for size in (1, 2, 5) for beam in (1, 2, 12) if grid]
    cells = [row(f"e{size}-b{beam}", f"{size} models, beam {beam}", size, beam) for size, beam in sizes]
    tokenized = Column(key="bleu_tokenized", label="Tokenised BLEU")
    tables = [
        Table(
            id="table1",
            title="Table 1: direct translation",
            columns=[tokenized, Column(key="bleu", label="sacreBLEU"), Column(key="chrf", label="chrF")],
            rows=[row.id for row in listed],
            published_on="WMT'14 newstest2014",
        )
    ]
    if grid:
        columns = [
            Column(key="bleu", label="BLEU"),
            Column(key="length_ratio", label="Length ratio", digits=3),
        ]
        columns.append(Column(key="sentences_per_second", label="Sentences/s", digits=0))
        rows = [row.id for row in cells]
        tables.append(
            Table(id="grid", title="Ensemble size × beam width", kind="grid", columns=columns, rows=rows)
        )
    results = _results(name, "translation", [*listed, *cells], tables, sentences)
    results.claims = [
        _claim("reversal", "Reversing the source helps.", "holds", 4.0, 4.42, rows=["reversed", "forward"]),
        _claim("ensembles", "Ensembles help.", "unresolved", 0.3, 2.4, seeds=3, reason="seeds-disagree"),
        _claim("beam", "Beam 2 gives most of the beam's gain.", "contradicted", -1.5, None),
        Claim(
            id="rescoring",
            statement="Rescoring improves the baseline.",
            verdict="unresolved",
            reason="not-run",
            metric="bleu",
        ),
    ]
    results.training = [_trained_model(store, seed, figures) for seed in (0, 1)]
    if figures:
        results.figures = _figures(
            alignment(sources[0], ARABIC), alignment("it costs $5 or $6", "5 $ ou 6 $")
        )
    save_results(results, folder)
    return folder


def seeded_run(store, name="sutskever2014-laptop-seeds", hidden=128):
    """A run with a recipe, means over seeds, every reason, a warning and unknown words, in English-Arabic."""
    folder = translation_run(store, name, sentences=3, figures=False, grid=False)
    sources = ["The zebra’s foal sees a cat.", "The cat's catalogue", "A catalogue"]
    references = [ARABIC, "فهرس القطة", "فهرس"]
    items = ({"source": s, "references": [r]} for s, r in zip(sources, references, strict=True))
    _write_lines(folder / "test.jsonl", map(json.dumps, items))
    _write_lines(folder / "forward.txt", ["Sam \u2047 \u2047", "فهرس", "فهرس"])
    for row_id in ("reversed", "ensemble"):
        _write_lines(folder / f"{row_id}.txt", ["ذهب \u2047 إلى المدرسة .", *references[1:]])
    panels = [alignment("The <unk> ' s <unk> sees a cat . </s>", "ذهب <unk> إلى المدرسة . </s>")]
    panels += [alignment(*pair) for pair in zip(sources[1:], references[1:], strict=True)]
    _write_lines(folder / "reversed.jsonl", (panel.model_dump_json() for panel in panels))
    with editing(folder) as results:
        results.scale, results.recipe, results.data.langs = "laptop", "paper", ["en", "ar"]
        results.provenance.settings = {"model": {"layers": 4, "hidden": hidden}}
        results.provenance.request = {"settings": [f"model.hidden={hidden}"]}
        results.warnings = ["12 test sentences are also in the training set."]
        baseline, forward, backward, ensemble = results.rows
        means = []
        for row, bleu, perplexity in (forward, 24.1, 9.5), (backward, 27.5 + hidden / 128, 7.25):
            row.scores["perplexity"] = perplexity + 0.1
            scores = row.scores | {"bleu_tokenized": bleu, "perplexity": perplexity}
            within = {"bleu_tokenized": (bleu - 1, bleu + 1)}
            means.append(Row(id=f"{row.id}-mean", label=row.label, scores=scores, seeds=3, intervals=within))
        forward.copies = "copies.jsonl"
        _write_lines(
            folder / forward.copies, [json.dumps({"item": 1, "source": "An index", "target": "فهرس"})]
        )
        results.rows = [baseline, forward, means[0], backward, means[1], ensemble]
        results.tables[0].rows = [row.id for row in results.rows]
        results.tables[0].columns.append(Column(key="perplexity", label="PPL"))
        results.rows.append(backward.model_copy(update={"id": "cell", "label": "1 model, beam 12"}))
        results.claims = _seeded_claims(*means)
        cells = {"SGD": [13.4, 16.5], "Adam": [27.0, 28.5], "Muon": [27.3, 28.1]}
        results.figures = [
            LineFigure(
                id="study",
                title="Direction by optimiser",
                x_label="model.reverse_source",
                y_label="sacreBLEU",
                x_ticks=["false", "true"],
                series=[
                    Series(label=label, x=[0, 1], y=y, low=[v - 1 for v in y], high=[v + 1 for v in y])
                    for label, y in cells.items()
                ],
            ),
            AlignmentFigure(id="alignments", title="Alignments", panels=panels[:2]),
        ]
    return folder


def grid_run(store, name="sutskever2014-laptop-compare", alphas=(0,)):
    """What `compare` stores: a grid with subsets and a choice, and no claim."""
    folder = translation_run(store, name, sentences=3, figures=False)
    with editing(folder) as results:
        cells = [row for row in results.rows if row.id in results.tables[1].rows]
        chosen = next(row for row in cells if row.id == "e5-b2").scores["bleu"]
        results.rows = []
        for alpha, cell in itertools.product(alphas, cells):
            row = cell.model_copy(deep=True, update={"alpha": alpha, "id": cell.id + "-alpha" * bool(alpha)})
            bleu = row.scores["bleu"] = row.scores["bleu"] - alpha / 3
            row.scores |= {"search_errors": 30 / row.beam, "oracle_bleu": bleu + row.beam**0.5}
            row.scores["decoder_steps"] = 14 * row.ensemble * row.beam
            row.intervals = {"bleu": (bleu - 1, bleu + 1)}
            row.against_choice = (bleu - chosen - 0.4, bleu - chosen + 0.4)
            row.subsets, row.subset_range = (5, (bleu - 0.3, bleu + 0.2)) if row.ensemble < 5 else (1, None)
            results.rows.append(row)
        keys = ["bleu", "length_ratio", "search_errors", "oracle_bleu", "decoder_steps"]
        results.tables, results.claims = results.tables[1:], []
        results.tables[0].columns = [Column(key=key, label=key) for key in keys]
        results.tables[0].rows = [row.id for row in results.rows]
        results.scale, results.choice = "laptop", Choice(row="e5-b2", ties=["e5-b12"])
    return folder


def _seeded_claims(forward, backward):
    def between(first, second, metric):
        a, b = first.scores[metric], second.scores[metric]
        numbers = {"compared": (a, b), "effect": a - b, "interval": (a - b - 0.8, a - b + 0.8)}
        return {"metric": metric, "rows": [backward.id, forward.id], "seeds": 3, **numbers}

    def unresolved(reason, **more):
        statement = f"A claim whose reason is {reason}."
        return Claim(
            id=reason, statement=statement, verdict="unresolved", reason=reason, metric="chrf", **more
        )

    small = {"effect": 0.2, "interval": (-1.3, 1.7)}
    return [
        Claim(
            id="reversal",
            statement="Reversing the source helps.",
            verdict="holds",
            published_effect=4.42,
            **between(backward, forward, "bleu_tokenized"),
        ),
        Claim(
            id="perplexity",
            statement="Reversing the source lowers perplexity.",
            verdict="holds",
            **between(forward, backward, "perplexity"),
        ),
        unresolved("not-run", remedy="add --with-baseline"),
        unresolved("not-testable"),
        unresolved("too-little-data", seeds=0, **small),
        unresolved("not-learnt", ours=True, compared=(0.5, 0.3), **small),
        unresolved("seeds-disagree", seeds=2, seed_effects=[-0.4, 0.8], margin=1, **small),
        unresolved(
            "within-noise",
            seeds=3,
            sides=[Side(seeds=5, range=(20, 22)), Side(seeds=3, range=(19.5, 21))],
            seed_spread="measured",
            margin=1,
            either_way=True,
            source="lecture",
            bounds=(-1, 1),
            **small,
        ),
        unresolved("one-seed", seed_spread="unknown", source="note", **small),
    ]


def caption_run(store, name="vinyals2015-demo", photographs=6):
    """A captioning run whose last photograph has gone."""
    from PIL import Image, ImageDraw

    folder = store / name
    (folder / "images").mkdir(parents=True)
    colours = [["red", "green", "blue"][index % 3] for index in range(photographs)]
    items = []
    for index, colour in enumerate(colours):
        image = Image.new("RGB", (480, 360), "beige")
        ImageDraw.Draw(image).ellipse((140, 80, 340, 280), fill=colour)
        if index < photographs - 1:
            image.save(folder / "images" / f"{index}.jpg")
        references = [f"a {colour} circle", f"a large {colour} disc on a plain ground"]
        items.append({"source": f"{index}.jpg", "references": references, "image": f"images/{index}.jpg"})
    _write_lines(folder / "test.jsonl", map(json.dumps, items))
    _write_lines(folder / "nearest.txt", ["A red square"] * photographs)
    _write_lines(folder / "nic.txt", [f"a {colour} circle" for colour in colours])
    keys = ["bleu4", "cider", "meteor", "rouge_l", "bleu1", "bleu2", "bleu3"]
    rows = [
        Row(
            id=row_id,
            label=label,
            scores={key: base + index for index, key in enumerate(keys)},
            published_scores={key: base + 10 + index for index, key in enumerate(keys)},
            hypotheses=f"{row_id}.txt",
        )
        for row_id, label, base in [
            ("nearest", "Nearest neighbour", 9.25),
            ("nic", "Show and Tell, beam 20", 100.5),
        ]
    ]
    columns = [Column(key=key, label=key.upper()) for key in keys]
    table = Table(
        id="table1", title="Captions", columns=columns, rows=["nearest", "nic"], published_on="COCO"
    )
    results = _results(name, "captioning", rows, [table], photographs)
    results.title = "Show and Tell: A Neural Image Caption Generator"
    results.citation = "Vinyals, Toshev, Bengio and Erhan (2015), arXiv:1411.4555"
    results.data = Data(name="shapes", synthetic=True, sizes={"test": photographs})
    save_results(results, folder)
    return folder


def hostile_run(store, name="cho2014-demo"):
    """A run with HOSTILE in every place where a corpus, a file name or a setting can put text."""
    folder = translation_run(store, name, sentences=2, figures=False, grid=False)
    line = HOSTILE.replace("\n", " ")
    _write_lines(folder / "test.jsonl", [json.dumps({"source": HOSTILE, "references": [HOSTILE]})] * 2)
    _write_lines(folder / "reversed.jsonl", [alignment(HOSTILE, HOSTILE).model_dump_json()] * 2)
    with editing(folder) as results:
        results.title = results.citation = results.data.name = results.provenance.hardware = HOSTILE
        results.departures = results.provenance.command = [HOSTILE]
        results.provenance.settings = {HOSTILE: HOSTILE}
        results.provenance.request = {"settings": [HOSTILE]}
        results.claims[0].compared, results.claims[0].compared_names = (2, 1), (HOSTILE, HOSTILE)
        results.provenance.data_checksums = {HOSTILE: HOSTILE}
        results.claims[0].statement = results.claims[0].note = results.training[0].name = HOSTILE
        results.warnings, results.claims[3].remedy = [HOSTILE], HOSTILE
        results.rows[1].copies = "copies.jsonl"
        _write_lines(folder / "copies.jsonl", [json.dumps({"item": 1, "source": HOSTILE, "target": HOSTILE})])
        table = results.tables[0]
        table.columns[1].key = "own"
        table.title = table.note = table.published_on = table.columns[1].label = HOSTILE
        for row in results.rows[1:]:
            row.label = row.note = HOSTILE
            row.scores["own"] = 1
            _write_lines(folder / row.hypotheses, [line, line + row.id])
        series = Series(label=HOSTILE[100:170], x=[1, 2], y=[1, 2])
        results.figures = [
            LineFigure(
                id="../../up", title=HOSTILE, caption=HOSTILE, x_label="$", y_label="$", series=[series]
            )
        ]
    return folder


def render(store):
    """Every run's pages. Returns the index."""
    for folder in run_folders(store):
        build_report(folder)
    return build_index(store)


@contextlib.contextmanager
def editing(folder):
    results = load_results(folder)
    yield results
    save_results(results, folder)


def _write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _claim(claim_id, statement, verdict, effect, published, **more):
    effects = {"effect": effect, "interval": (effect - 0.8, effect + 0.8), "published_effect": published}
    return Claim(id=claim_id, statement=statement, verdict=verdict, metric="bleu", **effects, **more)


def _results(name, task, rows, tables, test_items):
    paper, _, scale = name.partition("-")
    return Results(
        paper=paper,
        title="Sequence to Sequence Learning with Neural Networks",
        citation="Sutskever, Vinyals and Le, 2014",
        task=task,
        scale=scale,
        dir=f"/home/someone/runs/{name}",
        data=Data(
            name="multi30k", synthetic=False, langs=["en", "fr"], sizes={"train": 29000, "test": test_items}
        ),
        rows=rows,
        tables=tables,
        departures=["Layers have 256 cells, not 1,000.", "The optimiser is Adam, not plain SGD."],
        test=EvaluationSet(items="test.jsonl"),
        provenance=Provenance(
            command=["/home/someone/reproduce.py", paper, "--out=/home/someone/my runs"],
            settings={"model": {"layers": 4}},
            seeds=[0, 1],
            data_checksums={"/home/someone/train.en": "ab" * 32},
            commit="0123abc",
            versions={"torch": "2.13.0"},
            hardware="2 CPU cores",
            finished="2025-01-01T12:00:00Z",
            seconds=12,
            job_seconds=1300,
            signatures={"bleu": "nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:2.6.0"},
        ),
    )


def _trained_model(store, seed, with_curves):
    steps = range(100, 1100, 100)
    curves = {
        "train/loss": [(step, 2 + 400 / (step + 50 * seed)) for step in steps],
        "valid/perplexity": [(step, 6 + seed + 9000 / step) for step in steps[1::2]],
    }
    records = [
        {"step": step} | {k: dict(c)[step] for k, c in curves.items() if step in dict(c)} for step in steps
    ]
    _write_lines(store / "jobs" / f"train-{seed}" / "metrics.jsonl", map(json.dumps, records))
    return TrainedModel(
        name=f"reversed, seed {seed}",
        folder=f"../jobs/train-{seed}/model",
        job=f"../jobs/train-{seed}",
        wandb_id=f"model{seed}",
        system="sutskever",
        seed=seed,
        parameters=5_200_000,
        steps=1000,
        seconds=200,
        tokens_per_second=14000,
        valid_perplexity=15 + seed,
        precision="bf16-mixed",
        curves=curves if with_curves else {},
    )


def _figures(*panels):
    bins = [1, 2, 3, 4]
    people = [("Mary", 0), ("John", 1)]
    return [
        LineFigure(
            id="length",
            title="BLEU by source length",
            caption="The bars are the range over seeds.",
            x_label="Source words",
            y_label="BLEU",
            x_ticks=["1-10", "11-20", "21-30", "31+"],
            counts=[310, 1200, 420, 70],
            series=[
                Series(
                    label="reversed", x=bins, y=[36, 33, 30, 27], low=[35, 32, 28, 24], high=[37, 34, 31, 29]
                ),
                Series(label="forward", x=bins, y=[33, 29, 22, None]),
                Series(label="baseline", x=bins, y=[31, 32, 33, 33], published=True),
            ],
        ),
        ScatterFigure(
            id="summaries",
            title="Sentence summaries",
            x_label="First component",
            y_label="Second component",
            points=[
                Point(
                    x=side + 0.03 * n,
                    y=side - 0.04 * n,
                    label=f"{who} {verb} {people[1 - side][0]}",
                    group=who,
                )
                for who, side in people
                for n, verb in enumerate(["admires", "loves", "respects"])
            ],
        ),
        AlignmentFigure(id="alignments", title="Alignments", panels=list(panels)),
    ]
