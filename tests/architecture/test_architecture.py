import pytest
from support import golden

from depthjax import architecture as arch
from depthjax.architecture import counts
from depthjax.config import models


def face_net(depth, geometry):
    """The preset, or one of the readings of the paper that leave out its padding."""
    net = arch.lcn((64, 64, 3), 2, depth=depth)
    layers = []
    for layer in net.layers:
        if isinstance(layer, arch.FilterBank) and geometry.startswith("valid"):
            layer = arch.FilterBank(layer.features, layer.size, layer.stride)
        if isinstance(layer, arch.Pool) and geometry != "padded":
            layer = arch.Pool("max", 3, 2 if geometry.endswith("stride2") else 1)
        layers.append(layer)
    return arch.Architecture(layers, net.input_shape)


@golden("face_net")
def test_face_net_golden(given, expected):
    if expected is None:
        with pytest.raises(ValueError, match=r"layer \d+ \(\w+\) receives \d+×\d+"):
            face_net(*given.values())
        return
    net = face_net(*given.values())
    stages, terms = counts.stages(net), counts.operation_terms(net)
    in_convs = sum(stage.conv.parameter_count for stage in stages)
    assert expected == {
        "conv_sizes": [stage.conv.output[0] for stage in stages],
        "pooled_sizes": [stage.pooled**0.5 for stage in stages],
        "q_terms_printed": counts.operation_terms(net, "printed"),
        "q_terms": terms,
        "q_printed": arch.operation_count(net, "printed"),
        "q": arch.operation_count(net),
        "M": max(terms),
        "t_conv": in_convs,
        "W_f": arch.parameter_count(net) - in_convs,
        "t": arch.parameter_count(net),
        "T": counts.step_count(net),
        "E": counts.exponential_count(net),
    }


def check_size(function, given, expected):
    if expected is None:
        with pytest.raises(ValueError, match=r"larger than the map|leaves nothing"):
            function(*given.values())
    else:
        assert function(*given.values()) == expected


@golden("conv_size")
def test_conv_size_golden(given, expected):
    check_size(lambda n, *window: arch.Conv(1, *window).output((n, n, 1))[0], given, expected)


@golden("pool_size")
def test_pool_size_golden(given, expected):
    check_size(lambda n, *window: arch.Pool("max", *window).side(n), given, expected)


@pytest.mark.parametrize("depth", [2, 4, 8])
def test_mlp_shares_its_units(depth):
    widths = [
        placed.output[0] for placed in arch.mlp((1, 1, 5), 3, depth=depth, units=100).weighted
    ]
    assert len(widths) == depth and sum(widths[:-1]) == 100
    assert max(widths[:-1]) - min(widths[:-1]) <= 1


@pytest.mark.parametrize("preset", [arch.lcn, arch.mlp, arch.lenet, arch.cifar10_full])
def test_a_stored_description_gives_the_same_network(preset):
    net = preset((64, 48, 3), 7)
    assert models.from_tables(models.to_tables(net), net.input_shape) == net
