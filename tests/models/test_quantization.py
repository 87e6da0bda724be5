import pytest
import torch

from allroads.models.clients.local_generation import use_8_bits


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("tokens", [1, 5, 40])
@pytest.mark.parametrize("inputs", [64, 50])
def test_a_layer_gives_nearly_what_it_gave(inputs, tokens, dtype):
    torch.manual_seed(0)
    layer = torch.nn.Linear(inputs, 301, dtype=dtype).requires_grad_(False)
    layer.weight[0] = 0
    layer.weight[1] *= 100
    weight, values = layer.weight.clone(), torch.randn(2, tokens, inputs, dtype=dtype)
    before = layer(values)

    use_8_bits(layer)
    after = layer(values)

    assert (after.shape, after.dtype) == (before.shape, dtype)
    assert ((after - before).abs() <= 0.05 * weight.float().norm(dim=1) + 0.002).all()
    assert torch.equal(layer.weight, weight)
