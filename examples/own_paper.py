"""A paper of your own: does a fixed summary do better under Cho's network or under Sutskever's?

    seqrepro two-summaries --plugin own_paper.py                # on Multi30k
    seqrepro two-summaries --plugin own_paper.py --scale demo   # on synthetic data

Each system trains with its own paper's settings, on three seeds, and both score the same sentences.
"""

from typing import Any

from reproductions import Claim, Design, Paper, Row, Table, better, register_paper


def design(lab: Any) -> Design:
    # Nothing runs here. The lab returns jobs, and the command runs those that the store lacks.
    cho, sutskever = (
        [lab.decode([lab.train(system, seed, system=system)]) for seed in lab.seeds]
        for system in ("cho", "sutskever")
    )
    return Design(
        rows=[Row("cho", "Cho's gated units", cho), Row("sutskever", "Sutskever's deep LSTM", sutskever)],
        tables=[Table("summaries", "Two networks with a fixed summary", ["cho", "sutskever"])],
        claims=[
            Claim(
                "cho-leads",
                "Cho's network translates better than Sutskever's.",
                better(cho, sutskever),
                ["cho", "sutskever"],
            )
        ],
    )


register_paper(Paper(name="two-summaries", title="Two fixed summaries", system="cho", design=design))
