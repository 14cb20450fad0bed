"""Each network against a transcription of its paper's equations, one vector at a time."""

from dataclasses import asdict

import pytest
import torch

from datamodules.tokens import BOS, EOS
from lightning_modules.kernels.layers import Dropout
from lightning_modules.layers.gated import GatedUnit
from lightning_modules.layers.network import initialise
from lightning_modules.systems import system_named
from reproductions.design.config import load_settings
from reproductions.design.papers import load_paper
from tests.support.networks import built, sources
from tests.support.networks import tiny as tiny_network

SOURCE, TARGET = [4, 9, 6, 7], [8, 5, 11, EOS]


def tiny(kind):
    return tiny_network(kind, kernels=False)


def gated(unit, x, h, extra=0.0):
    W_z, W_r, W = (unit.drive.weight @ x + unit.drive.bias + extra).chunk(3)
    U_z, U_r, U = unit.recurrent.chunk(3)
    z, r = torch.sigmoid(W_z + U_z @ h), torch.sigmoid(W_r + U_r @ h)
    g = torch.tanh(W + U @ (r * h))
    return z * h + (1 - z) * g if unit.z_keeps else (1 - z) * h + z * g


def read(unit, words):
    states = [torch.zeros(unit.recurrent.shape[1], dtype=torch.float64)]
    for word in words:
        states.append(gated(unit, word, states[-1]))
    return states[1:]


def maxout(readout, *parts):
    return readout.pairs(torch.cat(parts)).view(2, -1).amax(0)


def lstm(layers, x, state):
    after = []
    for (W, U, b, c_b), (h, c) in zip(layers.all_weights, state, strict=True):
        i, f, g, o = (W @ x + U @ h + b + c_b).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        x = o.sigmoid() * c.tanh()
        after.append((x, c))
    return after


def zero_state(layers):
    return [(torch.zeros(layers.hidden_size, dtype=torch.float64),) * 2] * layers.num_layers


def write(network, state):
    for word in [BOS, *TARGET[:-1]]:
        state = lstm(network.writer.lstm, network.writer.embedding.weight[word], state)
        yield state[-1][0]


def assert_predicts(network, kind, features):
    expected = network.output(torch.stack(list(features))).log_softmax(-1)
    torch.testing.assert_close(network(*sources(kind, [SOURCE]), torch.tensor([TARGET]))[0], expected)


def target_words(network):
    table = network.target_embedding.weight
    return [0 * table[0], *table[TARGET]]


@pytest.mark.parametrize(("kind", "order"), [("sutskever", -1), ("sutskever-forward", 1)])
def test_sutskever(kind, order):
    network = tiny(kind)
    state = zero_state(network.reader)
    for word in [*SOURCE[::order], EOS]:
        state = lstm(network.reader, network.source_embedding.weight[word], state)
    assert len(state) == 4
    assert_predicts(network, kind, write(network, state))


@pytest.mark.parametrize("kind", ["cho", "cho-once-reversed", "cho-bidirectional", "cho-doubled"])
def test_cho(kind):
    network = tiny(kind)
    words = network.source_embedding.weight[[*SOURCE[:: -1 if "reversed" in kind else 1], EOS]]
    c = torch.cat(
        [read(unit, x)[-1] for unit, x in zip(network.reader.units, (words, words.flip(0)), strict=False)]
    )
    s, fed, features = torch.tanh(network.first_state(c)), [] if "once" in kind else [c], []
    for y in target_words(network)[:-1]:
        s = gated(network.writer, y, s, network.summary_drive(c) if fed else 0)
        features.append(network.factor(maxout(network.readout, s, y, *fed)))
    assert_predicts(network, kind, features)


@pytest.mark.parametrize("order", ["main-text", "appendix", "released"])
def test_bahdanau(order):
    network = tiny(f"bahdanau-{order}")
    x, attention = network.source_embedding.weight[[*SOURCE, EOS]], network.attention
    forward, backward = read(network.reader.units[0], x), read(network.reader.units[1], x.flip(0))[::-1]
    h = [torch.cat(pair) for pair in zip(forward, backward, strict=True)]
    s, y, features = torch.tanh(network.first_state(backward[0])), target_words(network), []
    for i in range(len(TARGET)):
        e = torch.stack([attention.score @ torch.tanh(attention.query(s) + attention.key(h_j)) for h_j in h])
        c = sum(alpha * h_j for alpha, h_j in zip(e.softmax(0), h, strict=True))
        after = gated(network.writer, y[i + (order == "released")], s, network.context_drive(c))
        features.append(maxout(network.readout, after if order == "main-text" else s, y[i], c))
        s = after
    assert not network.writer.z_keeps
    assert_predicts(network, "bahdanau", features)


def test_show_and_tell_takes_the_image_once_as_its_first_input():
    network = tiny("captioner")
    image = network.projection(sources("captioner", [SOURCE])[0][0])
    state = lstm(network.writer.lstm, image, zero_state(network.writer.lstm))
    assert_predicts(network, "captioner", write(network, state))


def test_dot_product_attention():
    network = tiny("copier-attention")
    state, memory = zero_state(network.reader), []
    for word in SOURCE:
        state = lstm(network.reader, network.writer.embedding.weight[word], state)
        memory.append(state[0][0])
    h = torch.stack(memory)
    features = (
        torch.tanh(network.combiner(torch.cat([(h @ s).softmax(0) @ h, s]))) for s in write(network, state)
    )
    assert_predicts(network, "copier", features)


def test_the_gated_unit_is_not_torchs_gru():
    unit, gru = GatedUnit(3, 4, z_keeps=True), torch.nn.GRUCell(3, 4)
    initialise(unit, "uniform", 1.0)
    order = [*range(4, 8), *range(4), *range(8, 12)]
    weights = {"weight_ih": unit.drive.weight, "weight_hh": unit.recurrent, "bias_ih": unit.drive.bias}
    gru.load_state_dict(
        {name: value[order] for name, value in weights.items()} | {"bias_hh": torch.zeros(12)}
    )
    x, h = torch.ones(1, 3), torch.ones(1, 4)
    torch.testing.assert_close(unit(x, 0 * h), gru(x, 0 * h))
    assert not torch.allclose(unit(x, h), gru(x, h), atol=1e-3)


def at_paper_scale(name):
    paper = load_paper(name)
    settings = load_settings(paper, "paper", "paper")
    shape, sizes = asdict(settings.model), (settings.data.source_size, settings.data.target_size)
    with torch.device("meta"):
        network = built(paper.system, *sizes, **shape)
    weights = sum(p.numel() for label, p in network.named_parameters() if "bias" not in label)
    assert system_named(paper.system).size(shape, *sizes).weights == weights
    return weights, sum(p.numel() for p in network.parameters())


def test_published_sizes():
    assert at_paper_scale("sutskever2014") == (384_000_000, 384_144_000)
    assert at_paper_scale("bahdanau2015")[0] == 80_401_000
    embeddings, gated_units, summary = 2 * 30_000 * 620, 2 * 3 * 1000 * 1620, 4 * 1000 * 1000
    assert at_paper_scale("cho2014")[0] == embeddings + gated_units + summary + 1000 * 2620 + 500 * 30_000


def test_the_lectures_sizes():
    def count(*modules):
        return sum(p.numel() for module in modules for p in module.parameters())

    networks = [built("copier", 13, hidden=hidden) for hidden in (64, 128, 256)]
    assert [count(one.reader, one.writer.lstm) for one in networks] == [50_176, 165_888, 593_920]
    assert (count(networks[0]), count(built("copier", 13, attention=True))) == (51_437, 59_693)


def test_the_papers_initial_weights():
    torch.manual_seed(0)
    network = built("bahdanau", 200, 200, embedding=40, hidden=50, maxout=20, alignment=50)
    initialise(network, "orthogonal", 0.01)
    for matrix in network.writer.recurrent.detach().chunk(3):
        torch.testing.assert_close(matrix @ matrix.T, torch.eye(50), atol=1e-5, rtol=0)
    assert network.attention.query.weight.std().item() == pytest.approx(0.001, rel=0.1)
    assert network.output.weight.std().item() == pytest.approx(0.01, rel=0.1)
    assert not network.attention.score.any() and not network.output.bias.any()


def test_deep_lstm_weights_are_fan_ins_rescaled():
    weights = {}
    for scheme in ("fan-in", "deep-lstm"):
        torch.manual_seed(0)
        network = built("sutskever", 9, 9, embedding=4, hidden=4, layers=2)
        initialise(network, scheme, 1.0)
        weights[scheme] = network.state_dict()
    factors = {"weight_hh_l0": 0.7, "weight_hh_l1": 0.7, "weight_ih_l1": 3, "bias_ih_l0": 0, "bias_ih_l1": 0}
    for name, plain in weights["fan-in"].items():
        assert torch.equal(weights["deep-lstm"][name], plain * factors.get(name.rpartition(".")[2], 1))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, ones = Dropout(0.3), torch.ones(301, 333)
    dropped = layer(ones)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert dropped.max().item() == pytest.approx(1 / 0.7, rel=1e-4)
    assert layer.eval()(ones) is ones
