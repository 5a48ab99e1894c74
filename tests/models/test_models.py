import pytest
import torch
from torch import nn

from steadfit import InputError, models
from steadfit.models._stacked import StackedLinear


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.linear(81, 4),
        lambda: models.mlp(81, 4, hidden=[8, 8], dropout=0.1),
        lambda: models.small_cnn(4, channels=1, width=4),
        lambda: models.resnet18(4, channels=1, width=4),
        lambda: models.wide_resnet(4, channels=1, depth=10, widen=1),
    ],
)
def test_each_model_ends_in_a_linear_layer_and_uses_every_parameter(build):
    model = build()
    logits = model(torch.randn(3, 1, 9, 9))
    logits.square().sum().backward()
    assert logits.shape == (3, 4)
    assert type(model[-1]) is nn.Linear
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_the_residual_networks_have_their_usual_sizes():
    with torch.device("meta"):
        built = [models.resnet18(10), models.wide_resnet(10), models.wide_resnet(10, widen=10)]
    sizes = [sum(parameter.numel() for parameter in model.parameters()) for model in built]
    assert sizes == [11_173_962, 1_467_610, 36_479_194]


def test_a_stacked_network_equals_separate_ones():
    stacked, inputs = models.StackedMLP(5, 3, n_peers=3, hidden=[7, 6]), torch.randn(3, 4, 5)
    for peer in range(3):
        single = models.mlp(5, 3, hidden=[7, 6])
        linears = [layer for layer in single if isinstance(layer, nn.Linear)]
        for ours, theirs in zip(stacked.layers, linears, strict=True):
            theirs.load_state_dict({"weight": ours.weight[peer].T, "bias": ours.bias[peer, 0]})
        torch.testing.assert_close(stacked(inputs[0])[peer], single(inputs[0]))
        torch.testing.assert_close(stacked(inputs)[peer], single(inputs[peer]))


def test_a_generator_decides_the_weights_and_the_peers_differ():
    state = torch.get_rng_state()
    first, second = (
        StackedLinear(100, 50, n_peers=2, generator=torch.Generator().manual_seed(1)).weight
        for _ in range(2)
    )
    assert first.equal(second)
    assert not first[0].equal(first[1])
    assert first.abs().max().item() == pytest.approx(0.1, abs=1e-3)
    assert torch.get_rng_state().equal(state)


def test_stacked_dropout_acts_in_training_only():
    model, inputs = models.StackedMLP(5, 3, hidden=[64], dropout=0.5), torch.randn(4, 5)
    assert not model(inputs).equal(model(inputs))
    assert model.eval()(inputs).equal(model(inputs))


def test_impossible_sizes_are_refused():
    with pytest.raises(InputError, match="10, 16 or 28"):
        models.wide_resnet(10, depth=20)
    with pytest.raises(InputError, match="n_peers"):
        models.StackedMLP(5, 3, n_peers=0)
