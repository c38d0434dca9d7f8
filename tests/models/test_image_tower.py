"""The shortcuts in SigLIP's image tower, beside transformers' own layers."""

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import SiglipVisionConfig, SiglipVisionModel

from veristream.models.bundle import Bundle
from veristream.models.encoder import ProbeAttention
from veristream.models.token_merging import TOKEN_MERGES, MergingEncoder, schedule

WIDTH = tiny.LAYERS["hidden_size"]


@pytest.fixture(scope="module")
def stock():
    torch.manual_seed(0)
    model = SiglipVisionModel(SiglipVisionConfig(**tiny.LAYERS)).requires_grad_(False).eval()
    model.head.attention.in_proj_bias.normal_()
    return model


def test_the_folded_pooling_is_the_stock_one(stock):
    head, states = stock.head, torch.randn(3, 9, WIDTH)
    expected, _ = head.attention(probe := head.probe.repeat(3, 1, 1), states, states)
    [found] = ProbeAttention(head.attention, head.probe)(probe, states, states)
    torch.testing.assert_close(found, expected)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 2**31), st.integers(3, 8), st.integers(0, 3))
def test_merging_identical_tokens_changes_nothing(stock, seed, pairs, count):
    torch.manual_seed(seed)
    x = torch.randn(2, 2 * pairs + 1, WIDTH)
    for picture in x:
        picture[2 * torch.randperm(pairs + 1)[:count]] = picture[2 * torch.randint(pairs, (count,)) + 1]
    found = MergingEncoder(stock.encoder.layers, [count, 0])(x).last_hidden_state
    torch.testing.assert_close(found, stock.encoder(x).last_hidden_state, atol=1e-4, rtol=1e-4)


def test_later_layers_see_fewer_tokens_whatever_the_batch(stock):
    encoder, x, seen = MergingEncoder(stock.encoder.layers, [4, 3]), torch.randn(3, 16, WIDTH), []
    with stock.encoder.layers[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape)):
        together = encoder(x).last_hidden_state
    assert seen == [(3, 9, WIDTH)]
    torch.testing.assert_close(encoder(x[1:2]).last_hidden_state, together[1:2], atol=1e-4, rtol=1e-4)


def test_distilling_would_give_the_shipped_schedule():
    assert Bundle.open("default").weights("encoder")[TOKEN_MERGES].tolist() == schedule(12, 49)
