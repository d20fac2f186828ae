"""Tensors keep their data, gradients and aliases through a round trip."""

import pytest

from nbdag.serialization.errors import SerializationError
from tests.support.sample_values import compute_fingerprint, round_trip_value

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool], ids=str)
def test_round_trip_preserves_tensor_and_fingerprint(dtype):
    tensor = torch.arange(6).reshape(2, 3).to(dtype)
    restored = round_trip_value(tensor)
    torch.testing.assert_close(restored, tensor, rtol=0, atol=0)
    assert compute_fingerprint(restored) == compute_fingerprint(tensor) != compute_fingerprint(tensor[1:])


def test_restored_view_shares_memory_with_base():
    base = torch.zeros(4)
    restored_base, restored_view = round_trip_value([base, base[2:]])
    restored_view += 1
    assert restored_base.tolist() == [0, 0, 1, 1]


def test_loss_is_rejected_until_backward_frees_graph():
    weight = torch.nn.Parameter(torch.tensor([3.0]))
    loss = (weight * weight).sum()
    with pytest.raises(SerializationError, match="gradient can still be taken"):
        round_trip_value(loss)
    loss.backward()
    restored_weight, restored_loss = round_trip_value([weight, loss])
    assert type(restored_weight) is torch.nn.Parameter
    assert (restored_weight.grad.item(), restored_loss.item()) == (6, 9)
    with pytest.raises(RuntimeError, match="second time"):
        restored_loss.backward()


def test_gradient_hook_is_fingerprinted_and_restored():
    weight = torch.ones(1, requires_grad=True)
    initial_fingerprint = compute_fingerprint(weight)
    weight.register_hook(lambda gradient: gradient * 3)
    assert compute_fingerprint(weight) != initial_fingerprint
    restored = round_trip_value(weight)
    restored.sum().backward()
    assert restored.grad.tolist() == [3]


def test_round_trip_preserves_inference_flag():
    with torch.inference_mode():
        prediction = torch.ones(2)
    restored = round_trip_value([prediction, torch.ones(2)])
    assert [tensor.is_inference() for tensor in restored] == [True, False]
    assert compute_fingerprint(restored[0]) == compute_fingerprint(prediction)
