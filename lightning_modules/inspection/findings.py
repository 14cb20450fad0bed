"""What a search shows, in sentences for the terminal and the page."""

from lightning_modules.inspection.record import Record, Sentence

_FAULTS = {
    "none": "The translation is the reference.",
    "search": "The search is at fault: the model scores the reference above the translation that was found.",
    "model": "The model is at fault: it scores its own translation above the reference.",
    "vocabulary": "The model is at fault: it cannot write {unknown}, which its vocabulary lacks.",
}


def list_findings(record: Record) -> list[str]:
    findings = []
    if record.unknown_in_source:
        findings.append(
            f"The model does not know {_quoted(record.unknown_in_source)}, and reads <unk> instead."
        )
    findings += [_why_it_won(record), why_it_stopped(record), _what_greedy_found(record)]
    if record.reference is not None and record.fault is not None:
        if record.fault != "none":
            findings.append(_where_it_left(record, record.reference, "The reference"))
        findings.append(_FAULTS[record.fault].format(unknown=_quoted(record.unknown_in_reference)))
    return findings


def _quoted(unknown: dict[int, str]) -> str:
    return " or ".join(f'"{text}"' for text in dict.fromkeys(unknown.values()))


def _why_it_won(record: Record) -> str:
    if not record.best.finished:
        return "No candidate finished, so the translation is the likeliest prefix of the last step."
    if len(record.candidates) == 1:
        return "The translation is the only candidate that finished."
    winner = record.candidates[0]
    likeliest = max(record.candidates, key=lambda candidate: candidate.log_prob)
    won = f"The translation has the highest score of {len(record.candidates)} finished candidates"
    if likeliest is winner:
        return f"{won}, {winner.score:.3f}, and is also the likeliest."
    return (
        f"{won}, {winner.score:.3f}. A shorter one is likelier, with a log-probability of "
        f"{likeliest.log_prob:.2f} against {winner.log_prob:.2f}, but its length is {likeliest.length} "
        f"against {winner.length}, so it scores {likeliest.score:.3f}."
    )


def why_it_stopped(record: Record) -> str:
    stop = record.stop
    stopped = f"The search stopped after step {stop.step}"
    if stop.reason == "all-finished":
        return f"{stopped}, because everything in the beam had finished."
    if stop.reason == "length-limit":
        return (
            f"{stopped}, which is the length limit. A prefix that was cut there cannot beat a finished one."
        )
    if stop.reason == "enough-finished":
        return (
            f"{stopped}, because at least {record.beam} candidates had finished, which is the beam's width, "
            f"and the best unfinished prefix was behind the winner, with a score of {stop.reach:.3f} so far."
        )
    return (
        f"{stopped}, because no unfinished prefix could still win. Even if the best one lost no more "
        f"probability up to the limit of {stop.length_limit} tokens, it would score {stop.reach:.3f}."
    )


def _what_greedy_found(record: Record) -> str:
    best, greedy = record.best, record.greedy
    opening = "Greedy search, which takes the likeliest token at each step,"
    if greedy.nodes == best.nodes:
        return f"{opening} finds the same translation."
    step = 1 + len(set(best.nodes) & set(greedy.nodes))
    departs = f"{opening} parts from the translation at step {step}"
    if not greedy.finished:
        return f"{departs}, and never ends."
    finding = f"{departs}, and scores {greedy.score:.3f} against the beam's {best.score:.3f}."
    if greedy.score > best.score or not best.finished:
        finding += " " + _where_it_left(record, greedy, "This better path")
    return finding


def _where_it_left(record: Record, sentence: Sentence, name: str) -> str:
    step = sentence.left_beam_at
    if step is None:
        return f"{name} stayed in the beam to its end."
    if step > record.stop.step:
        return f"{name} was still in the beam when the search stopped, after step {record.stop.step}."
    log_prob = record.nodes[sentence.nodes[step - 1]].log_prob
    cut_off = min(node.log_prob for node in record.nodes if node.step == step and node.in_beam)
    return (
        f"{name} fell out of the beam at step {step}. Its log-probability there was "
        f"{log_prob:.2f}, and the last to be kept had {cut_off:.2f}."
    )
