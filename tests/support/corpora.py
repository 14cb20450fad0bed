"""A small parallel corpus, and the forms in which people save one."""

import csv
import io
import json
from pathlib import Path
from xml.sax.saxutils import escape

from datamodules.corpora import CorpusOptions, open_corpus
from datamodules.corpora.select import Selection

CASES = Path(__file__).parents[1] / "cases"
PAIRS = [
    ("The cat sleeps.", "Le chat dort."),
    ("Hello, how are you today?", "Bonjour, comment ça va aujourd’hui ?"),
    ('He said "no" to me.', "Il m'a dit « non »."),
    ("It costs 3.50 euros; that is cheap.", "Ça coûte 3,50 € ; c'est bon marché."),
    ("We went to the school near the river.", "Nous sommes allés à l'école près du fleuve."),
    ("Run!", "Cours !"),
    ("Tom & Mary have < 3 eggs.", "Tom & Mary ont < 3 œufs."),
    (
        "I like tea, coffee, milk and fresh orange juice.",
        "J'aime le thé, le café, le lait et le jus d'orange.",
    ),
    ("None", "Aucun"),
    ('"Stop," she said.', "« Arrête », dit-elle."),
    ("The children play outside all day long.", "Les enfants jouent dehors toute la journée."),
    ("Thank you.", "Merci."),
]


def read(*paths, langs=("en", "fr")):
    """Every kept pair, in sorted order, whichever split it went to."""
    chosen = Selection(open_corpus(paths, langs), CorpusOptions())
    return sorted(tuple(line.split("\t")) for part in chosen for line in part.lines)


def save(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def save_aligned(stem, pairs, suffixes=("en", "fr")):
    return [
        save(stem.with_name(f"{stem.name}.{suffix}"), "".join(f"{pair[side]}\n" for pair in pairs))
        for side, suffix in enumerate(suffixes)
    ]


def save_parquet(path, pairs):
    """In the shape of Hugging Face's translation sets."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"translation": [{"en": en, "fr": fr} for en, fr in pairs]}), path)
    return path


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def as_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_tmx(pairs, langs=("en", "fr"), doctype=""):
    units = "".join(
        "<tu>"
        + "".join(
            f'<tuv xml:lang="{lang}"><seg>{escape(text)}</seg></tuv>'
            for lang, text in zip(langs, pair, strict=True)
        )
        + "</tu>\n"
        for pair in pairs
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n{doctype}<tmx version="1.4">'
        f'<header srclang="{langs[0]}"/><body>\n{units}</body></tmx>\n'
    )


def numbered_pairs(count, label="pair"):
    return [(f"This is {label} {n}.", f"Voici {label} numéro {n}.") for n in range(count)]
