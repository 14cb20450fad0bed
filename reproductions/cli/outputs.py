"""What the commands that run jobs print: a plan, or results."""

import io
import shutil
import sys
from dataclasses import asdict
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from reports import claims, tables, words
from reports.schema import Results
from reports.words import safe_text
from reproductions.design.estimate import estimate, pending_kinds, rough_time
from reproductions.design.planning import Run, plan_run
from reproductions.design.request import Request
from reproductions.errors import note
from reproductions.run import open_lab
from reproductions.verdicts.reproduction import Reproduction

_VERDICT_STYLES = {"holds": "green", "unresolved": "yellow", "contradicted": "red"}
_STYLES = {"chosen": "bold", "published": "dim"}
_MARKS = {"tie": f"{tables.TIE} ", "chosen": "choice: "}
_ASCII = str.maketrans({"─": "-", "α": "a", "×": "x", "†": "+", "“": '"', "”": '"'})
_PIPE_WIDTH, _WIDEST, _LABEL_WIDTH = 80, 120, 32


def show_results(reproduction: Reproduction, quiet: bool) -> dict[str, Any]:
    """Prints the tables unless `quiet`. Returns what --json prints."""
    if not quiet:
        print_results(reproduction.results)
        sys.stdout.flush()
    note(f"Report: {reproduction.report}")
    if reproduction.wandb_report:
        note(f"W&B report: {reproduction.wandb_report}")
    return reproduction.results.model_dump()


def print_results(results: Results, stream: TextIO | None = None) -> None:
    """The headline, tables, claims and departures, on standard output by default."""
    stream, page = stream or sys.stdout, io.StringIO()
    width = max(40, min(shutil.get_terminal_size().columns, _WIDEST)) if stream.isatty() else _PIPE_WIDTH
    console = Console(file=page, width=width, height=25, force_terminal=stream.isatty(), force_jupyter=False)
    console.print(_text(words.run_title(results), "bold"))
    for warning in words.warnings(results):
        console.print(_text(f"Warning: {warning}", "bold yellow"))
    if headline := tables.headline(results):
        console.print(_text(headline))
    for table in results.tables:
        if any(row.scores for row in tables.table_rows(results, table)):
            # Where claims are the point, a grid's further measures are left to the report.
            for sheet in tables.sheets(results, table)[: 1 if results.claims else None]:
                _print_sheet(console, sheet)
    judged = []
    for line in claims.lines(results):
        notes = [_text(note, "dim") for note in (line.ours and line.summary, line.remedy) if note]
        body = Text("\n").join([_text(line.claim.statement), *notes])
        judged.append((_text(line.tag, _VERDICT_STYLES[line.claim.verdict]), body))
    departures = [(Text("-"), _text(departure)) for departure in words.departures(results)]
    for title, entries in ("Claims, at this scale", judged), ("Departures", departures):
        listing = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
        for entry in entries:
            listing.add_row(*entry)
        if entries:
            console.print(Text(f"\n{title}", "bold"), listing)

    text = "".join(line.rstrip() + "\n" for line in page.getvalue().splitlines())
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = text if encoding.lower().startswith("utf") else text.translate(_ASCII)
    stream.write(text.encode(encoding, "replace").decode(encoding))


def _text(text: str, style: str = "") -> Text:
    return Text(safe_text(text), style)  # a Text is never read as markup


def _print_sheet(console: Console, sheet: tables.Sheet) -> None:
    """Columns that do not fit go into a further table below, so that no number is cut."""

    def shown(cell: tables.Cell) -> Text:
        text = _text(_MARKS.get(cell.style, "") + cell.text, _STYLES.get(cell.style, ""))
        return text + Text(f"\n({cell.detail})", "dim") if cell.detail else text

    labels, *columns = zip(*sheet.lines, strict=True)
    parts: list[list[tuple[Column, list[Text]]]] = []
    room, label_width = 0, min(_LABEL_WIDTH, max(console.measure(shown(cell)).maximum for cell in labels) + 1)
    for heading, cells in zip(sheet.headings[1:], columns, strict=True):
        name, texts = Text("\n".join(tables.stacked(heading))), list(map(shown, cells))
        width = max(console.measure(text).maximum for text in (name, *texts))
        if width + 2 > room:
            parts.append([])
            room = console.width - label_width
        room -= width + 2
        parts[-1].append((Column(name, justify="right", no_wrap=True, width=width), texts))
    console.print("", _text(sheet.title, "bold"), sep="\n")
    for part in parts:
        headings = [Column(_text(sheet.headings[0].text), overflow="fold"), *(column for column, _ in part)]
        table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), header_style="")
        for label, *numbers in zip(map(shown, labels), *(texts for _, texts in part), strict=True):
            if part is parts[0] or any(numbers):
                table.add_row(label, *numbers)
        console.print(table)
        if part is not parts[-1]:
            console.print()
    for remark in sheet.notes:
        console.print(_text(remark, "dim"))


def show_plan(request: Request, quiet: bool) -> dict[str, Any]:
    """The same for --dry-run."""
    run = plan_run(request, open_lab(request), dry_run=True)
    lab, plan, obstacles, costs = run.lab, run.plan, run.obstacles(), _claim_costs(run)
    if not quiet:
        lines = run.describe().split("\n")
        if costs:
            width = max(len(claim["id"]) for claim in costs)
            lines.append("Each claim alone, with --claim ID:")
            lines += [f"  {claim['id']:<{width}}  {claim['cost']}" for claim in costs]
        for line in [*lines, *(f"It cannot fit here. {obstacle}" for obstacle in obstacles)]:
            print(safe_text(line))
    pending = set(plan.pending)
    return {
        "format": 1,
        "paper": lab.paper.name,
        "scale": lab.scale,
        "recipe": lab.recipe,
        "dry_run": True,
        "data": {"name": lab.corpus.name, "pairs": lab.corpus.pairs},
        "jobs": [{"kind": job.kind, "label": job.label, "done": job not in pending} for job in plan.jobs],
        "claims": costs,
        "ranks_per_model": plan.ranks,
        "weights": plan.weights,
        "download_bytes": lab.corpus.download_bytes,
        "data_disk_bytes": lab.corpus.disk_bytes,
        "store_disk_bytes": plan.store_disk_bytes,
        "memory_per_device_bytes": plan.memory_per_device_bytes,
        "reduced_bytes_per_step": plan.reduced_bytes_per_step,
        "training_flops": plan.training_flops,
        "seconds": plan.seconds,
        "obstacles": obstacles,
        "settings": asdict(lab.settings),
    }


def _claim_costs(run: Run) -> list[dict[str, Any]]:
    """What each claim still needs. `jobs` and `seconds` are None for a claim that this run cannot test."""
    done, costs = set(run.plan.jobs) - set(run.plan.pending), []
    for claim in run.design.claims:
        facts: dict[str, Any] = {"id": claim.id, "statement": claim.statement, "jobs": None, "seconds": None}
        if jobs := claim.jobs():
            alone = estimate(jobs, done, run.lab.models, run.lab.disk, run.plan.machine)
            cost = f"roughly {rough_time(alone.seconds)}: {pending_kinds(alone)}" if alone.pending else "done"
            costs.append(facts | {"jobs": len(alone.pending), "seconds": alone.seconds, "cost": cost})
        else:
            costs.append(facts | {"cost": f"not run: {claim.remedy}"})
    return costs
