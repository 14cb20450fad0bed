"""Every fused path against the plain one: outputs and gradients."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy, pad

from lightning_modules import Bahdanau, BahdanauNetwork, Cho, ChoNetwork, Recipe, Sutskever
from lightning_modules.bahdanau import AdditiveAttention
from lightning_modules.decoding.batches import search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.kernels import layers as loss_module
from lightning_modules.kernels import products
from lightning_modules.kernels.layers import FastLstm, FastMaxoutReadout
from lightning_modules.kernels.networks import plain_type
from lightning_modules.layers.gated import GatedUnit
from lightning_modules.layers.lstm import Lstm
from lightning_modules.training.optimizers import MuonWithAdam, orthogonalise
from tests.support.networks import KINDS, TEXT_KINDS, batch_of, tiny

SOURCES = [[4, 5, 6, 7, 8], [9, 10], [11], [5, 5, 12]]
TARGETS = [[6, 7], [8, 9, 10, 11, 4], [], [13, 4, 4]]


def stepped_features(network, batch):
    state, rows = network.start(batch.source, batch.lengths), []
    for tokens in batch.previous:
        features, state, _ = network.advance(tokens, state)
        rows.append(features)
    return torch.cat(rows)[batch.positions]


def gradients(module, loss):
    return dict(
        zip(dict(module.named_parameters()), torch.autograd.grad(loss, module.parameters()), strict=True)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_equal_the_plain_step_in_outputs_and_gradients(kind):
    fast, plain, batch = tiny(kind), tiny(kind, kernels=False), batch_of(kind, SOURCES, TARGETS)
    assert fast.kernel_applies() and not any("kernels" in type(layer).__module__ for layer in plain.modules())
    expected = stepped_features(plain, batch)
    slopes = gradients(plain, cross_entropy(plain.output(expected), batch.targets, reduction="sum"))
    inputs = batch.source, batch.lengths, batch.previous, batch.positions
    for network, features in [
        (fast, fast.teach(*inputs)),
        (fast, stepped_features(fast, batch)),
        (plain, plain.teach(*inputs)),
    ]:
        torch.testing.assert_close(features, expected)
        loss = loss_module.summed_loss(network.output, features, batch.targets)
        torch.testing.assert_close(gradients(network, loss), slopes)


@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_the_search_finds_the_same_on_the_plain_step(kind):
    options = SearchOptions(3, nbest=3)
    fast, plain = (
        [
            hypothesis
            for listed in search_all([tiny(kind, kernels=kernels)], SOURCES, options)
            for hypothesis in listed
        ]
        for kernels in (True, False)
    )
    assert [hypothesis.tokens for hypothesis in fast] == [hypothesis.tokens for hypothesis in plain]
    assert [hypothesis.log_prob for hypothesis in fast] == pytest.approx(
        [hypothesis.log_prob for hypothesis in plain]
    )


def halved(result):
    if isinstance(result, torch.Tensor):
        return result / 2
    return type(result)([halved(result[0]), *result[1:]])


def subclass(layer, method):
    parent = plain_type(layer)
    changed = {method: lambda self, *inputs: halved(getattr(parent, method)(self, *inputs))}
    layer.__class__ = type("Changed", (parent,), changed | {"__module__": __name__})


def patch(layer, method):
    before = getattr(layer, method)
    setattr(layer, method, lambda *inputs: halved(before(*inputs)))


def hook(layer, method):
    if method == "forward":
        layer.register_forward_hook(lambda layer, inputs, output: halved(output))
    else:
        patch(layer, method)


@pytest.mark.parametrize("change", [subclass, patch, hook])
@pytest.mark.parametrize(
    ("kind", "layer", "method"),
    [
        *((kind, "", "advance") for kind in ("sutskever", "cho", "bahdanau-released", "captioner", "copier")),
        *(("bahdanau-appendix", "", method) for method in ("attend", "appendix_step")),
        *(
            ("bahdanau-released", layer, "forward")
            for layer in (
                "attention",
                "attention.query",
                "writer",
                "context_drive",
                "readout",
                "reader.units.1",
            )
        ),
        ("cho", "writer", "forward"),
        ("sutskever", "writer", "forward"),
        ("sutskever", "output", "forward"),
    ],
)
def test_no_kernel_ignores_a_users_change(kind, layer, method, change):
    batch = batch_of(kind, SOURCES, TARGETS)

    def losses(network):
        taught = network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
        both = taught, stepped_features(network, batch)
        return [loss_module.summed_loss(network.output, features, batch.targets).item() for features in both]

    fast, plain = tiny(kind), tiny(kind, kernels=False)
    before = losses(fast)
    for network in (fast, plain):
        change(network.get_submodule(layer), method)
    assert losses(fast) == pytest.approx(losses(plain), rel=1e-9)
    assert losses(fast) != pytest.approx(before, rel=1e-7)


def test_overriding_what_training_never_calls_is_refused():
    with pytest.raises(TypeError, match="Override `advance`"):
        type("Sharper", (plain_type(tiny("cho")),), {"step": None})


@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_padding_and_neighbours_change_no_loss(kind):
    network = tiny(kind)

    def loss(batch, extra=0):
        source, previous = pad(batch.source, (0, extra)), pad(batch.previous, (0, 0, 0, extra))
        features = network.teach(source, batch.lengths, previous, batch.positions)
        return loss_module.summed_loss(network.output, features, batch.targets)

    alone = sum(loss(batch_of(kind, [s], [t])) for s, t in zip(SOURCES, TARGETS, strict=True))
    torch.testing.assert_close(loss(batch_of(kind, SOURCES, TARGETS)), alone)
    torch.testing.assert_close(loss(batch_of(kind, SOURCES, TARGETS), extra=3), alone)


@pytest.mark.parametrize("lengths", [[3, 3], [4, 1, 4, 2], [1, 2, 3, 4, 5, 6]])
@pytest.mark.parametrize(("kind", "bidirectional"), [(Lstm, False), (FastLstm, False), (FastLstm, True)])
def test_stretches_and_packing_equal_reading_each_sentence_alone(kind, bidirectional, lengths):
    torch.manual_seed(0)
    lstm = kind(3, 4, 2, bidirectional=bidirectional).double()
    inputs = torch.randn(max(lengths), len(lengths), 3, dtype=torch.float64)
    together = torch.stack(lstm.last_state(inputs, torch.tensor(lengths)))
    alone = torch.cat([torch.stack(lstm(inputs[:n, [row]])[1]) for row, n in enumerate(lengths)], 2)
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(gradients(lstm, together.sin().sum()), gradients(lstm, alone.sin().sum()))


def test_loss_in_several_chunks_equals_cross_entropy(monkeypatch):
    monkeypatch.setattr(loss_module, "_CPU_LOGITS", 1)
    monkeypatch.setattr(loss_module, "_ENOUGH_ROWS", 4)
    torch.manual_seed(0)
    output, targets = products.Linear(3, 9).double(), torch.randint(9, (11,))
    features = torch.randn(11, 3, dtype=torch.float64, requires_grad=True)
    inputs = [features, *output.parameters()]
    plain = cross_entropy(output(features), targets, reduction="none")
    torch.testing.assert_close(
        torch.autograd.grad(0.3 * loss_module.summed_loss(output, features, targets), inputs),
        torch.autograd.grad(0.3 * plain.sum(), inputs),
    )


def test_maxout_equals_maximum():
    torch.manual_seed(0)
    readout, inputs = FastMaxoutReadout(4, 3, 0.0), torch.randn(6, 4)
    fused, plain = readout(inputs), torch.maximum(*readout.pairs(inputs).chunk(2, -1))
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(gradients(readout, fused.sin().sum()), gradients(readout, plain.sin().sum()))


@pytest.mark.parametrize("rank", [1, 16])
@pytest.mark.parametrize("shape", [(64, 16), (16, 64)])
def test_gram_iteration_equals_plain_newton_schulz(shape, rank):
    torch.manual_seed(0)
    matrix = torch.randn(shape[0], rank) @ torch.randn(rank, shape[1])
    plain = matrix.double() / matrix.norm()
    for _ in range(5):
        gram = plain @ plain.T
        plain = 3.4445 * plain + (-4.7750 * gram + 2.0315 * gram @ gram) @ plain
    torch.testing.assert_close(orthogonalise(matrix[None])[0].double(), plain, atol=5e-3, rtol=0)


def test_adam_groups_equal_torch_adam():
    ours, theirs = (torch.nn.Parameter(torch.arange(5.0)) for _ in range(2))
    pairs = [
        (ours, MuonWithAdam([{"params": [ours], "lr": 0.1}], 0.9, (0.9, 0.98), 0.0)),
        (theirs, torch.optim.Adam([theirs], 0.1, (0.9, 0.98))),
    ]
    for parameter, optimizer in pairs * 4:
        optimizer.zero_grad()
        parameter.sin().sum().backward()
        optimizer.step()
    torch.testing.assert_close(ours, theirs)
    assert not torch.equal(ours, torch.arange(5.0))


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")
@pytest.mark.parametrize("kind", KINDS)
def test_onednn_products_equal_torchs_in_outputs_and_gradients(kind, monkeypatch):
    network, batch = tiny(kind).float(), batch_of(kind, SOURCES, TARGETS)
    batch = replace(batch, source=batch.source.float()) if kind.startswith("captioner") else batch
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)

    def measured(onednn):
        monkeypatch.setattr(products, "MKL_IS_SLOW", onednn)
        features = network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
        loss = loss_module.summed_loss(network.output, features, batch.targets)
        with torch.no_grad():
            stepped = network.output(stepped_features(network, batch))
        return loss, stepped, gradients(network, loss)

    torch.testing.assert_close(measured(True), measured(False), atol=1e-4, rtol=1e-4)


def test_the_loss_stays_finite_where_a_probability_underflows():
    output = products.Linear(1, 2)
    output.load_state_dict({"weight": torch.tensor([[500.0], [-500.0]]), "bias": torch.zeros(2)})
    assert loss_module.summed_loss(output, torch.ones(1, 1), torch.tensor([1])).item() == 1000


def test_attention_keeps_no_energies_for_its_backward_pass():
    length, alignment = 30, 200
    network = Bahdanau(14, 14, embedding=4, hidden=4, maxout=4, alignment=alignment).network
    batch, kept = batch_of("bahdanau", [[4] * length], [[5] * length]), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()), lambda _: None):
        network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
    assert 0 < sum(kept) < length * length * alignment / 4


def relu_energies(self, s, U_a_h):
    return torch.relu(self.query(s)[:, None] + U_a_h) @ self.score


def before(method, change):
    """`method`, with its first argument changed."""
    return lambda self, first, *rest: method(self, change(self, first), *rest)


@pytest.mark.parametrize(
    ("kind", "name", "edited", "used"),
    [
        (AdditiveAttention, "forward", relu_energies, ["plain", "fast"]),
        (
            BahdanauNetwork,
            "attend",
            before(BahdanauNetwork.attend, lambda _, s: s.detach()),
            ["plain", "fast"],
        ),
        (
            BahdanauNetwork,
            "attend",
            before(BahdanauNetwork.attend, lambda self, s: self.dropout(s)),
            ["plain", "fast"],
        ),
        (BahdanauNetwork, "attend", before(BahdanauNetwork.attend, lambda _, s: s + 0), ["fast", "fast"]),
        (GatedUnit, "forward", before(GatedUnit.forward, lambda _, x: 2 * x), ["plain", "plain"]),
    ],
    ids=["an activation", "only a gradient", "only dropout", "a refactor", "a shared layer"],
)
def test_a_kernel_is_used_only_if_it_agrees_with_the_code(monkeypatch, recwarn, kind, name, edited, used):
    monkeypatch.setattr(kind, name, edited)
    recipe = Recipe(init="orthogonal", init_scale=0.01)  # under which v_a is zero
    modules = [system(9, 9, recipe=recipe, embedding=4, hidden=4, maxout=4) for system in (Bahdanau, Cho)]
    assert [module.kernels_used for module in modules] == used
    assert len([note for note in recwarn if "without its kernels" in str(note.message)]) == used.count(
        "plain"
    )


def test_a_users_network_runs_an_edited_layer_as_written(monkeypatch):
    class Mine(Cho):
        network_type = type("MyNetwork", (ChoNetwork,), {})

    assert type(Mine(9, 9, hidden=4).network.writer) is not GatedUnit
    monkeypatch.setattr(GatedUnit, "forward", before(GatedUnit.forward, lambda _, x: 2 * x))
    with pytest.warns(UserWarning, match="MyNetwork"):
        assert type(Mine(9, 9, hidden=4).network.writer) is GatedUnit


def test_checking_a_kernel_draws_none_of_the_callers_random_numbers():
    def next_draw(kernels):
        torch.manual_seed(0)
        with torch.inference_mode():
            assert (
                Sutskever(9, 9, recipe=Recipe(kernels=kernels), embedding=4, hidden=4).kernels_used == kernels
            )
        return torch.rand(())

    assert next_draw("fast") == next_draw("plain")


def test_a_hook_shows_in_what_the_module_says_it_trains_through():
    module = Cho(9, 9, embedding=4, hidden=4, maxout=4)
    assert module.kernels_used == "fast"
    module.network.writer.register_forward_hook(lambda *_: None)
    assert module.kernels_used == "plain"
