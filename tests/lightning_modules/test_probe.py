"""Stored jobs hold these numbers. A change that moves them makes users' models train again."""

import pytest
import torch

from lightning_modules.probe import probe


@pytest.mark.parametrize(
    ("system", "network", "search"),
    [
        ("sutskever", -79.857108, 337.183438),
        ("cho", -108.078230, 98.538331),
        ("bahdanau", -98.926287, 302.057650),
        ("show-and-tell", -87.376502, 26.764910),
        ("copier", -85.858252, 32.786590),
    ],
)
def test_a_refactor_must_not_move_the_probe(system, network, search):
    before = torch.get_rng_state()
    numbers = probe(system, {})
    assert [sum(numbers["network"]), sum(numbers["search"])] == pytest.approx([network, search], abs=1e-5)
    assert torch.equal(torch.get_rng_state(), before)
