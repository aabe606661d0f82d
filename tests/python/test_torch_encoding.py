"""The encoding of state survives any nesting, and no malformed index does harm."""

import json
import random
from collections import Counter, OrderedDict, deque

import numpy
import pytest
import torch

import hearsay
from hearsay.torch._encoding import Decoder, Encoder

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64]


def random_tensor(draw):
    shape = [draw.randrange(4) for _ in range(draw.randrange(4))]
    tensor = torch.arange(torch.Size(shape).numel()).reshape(shape).to(draw.choice(DTYPES))
    return tensor.permute(draw.sample(range(len(shape)), len(shape)))


def random_value(draw, depth=3):
    leaves = [
        lambda: draw.choice([None, True, 0, -(2**80), 0.1, -0.0, float("inf"), float("nan")]),
        lambda: draw.choice(["", "tensor", "é\n\ud800", b"", b"\0\xff", torch.half]),
        lambda: draw.choice([torch.Size([2, 0]), torch.device("cpu"), {1, (2, 3)}, frozenset()]),
        lambda: draw.choice([numpy.float32(0.1), numpy.float64(2), numpy.array(["ab", "c"])]),
        lambda: draw.choice([numpy.arange(6, dtype=">u4").reshape(2, 3).T, numpy.zeros((0, 2))]),
        lambda: draw.choice([numpy.array(3), Counter([4, 4]), torch.eye(2).to_sparse()]),
        lambda: random_tensor(draw),
    ]
    if depth == 0 or draw.random() < 0.3:
        return draw.choice(leaves)()
    items = [random_value(draw, depth - 1) for _ in range(draw.randrange(4))]
    pairs = zip(draw.sample(["tensor", 1, "1", (2, "x"), None], len(items)), items, strict=True)
    if draw.random() < 0.5:
        return draw.choice([dict, OrderedDict])(pairs)
    return draw.choice([list, tuple, lambda items: deque(items, 5)])(items)


def encode(value):
    tensors = {}

    def store(path, tensor):
        assert tensor.is_contiguous()
        tensors[str(len(tensors))] = tensor.clone()
        return str(len(tensors) - 1)

    return json.dumps(Encoder(store).encode(value, "value")), tensors


def decode(node, tensors):
    return Decoder(lambda name, dtype, shape: tensors[name].reshape(shape), None).decode(node)


def test_values_come_back_with_their_types():
    for seed in range(300):
        value = random_value(random.Random(seed))
        text, tensors = encode(value)
        assert repr(decode(json.loads(text), tensors)) == repr(value), seed


def test_a_tensor_keeps_its_memory_order():
    for seed in range(100):
        tensor = random_tensor(random.Random(seed))
        text, tensors = encode(tensor)
        decoded = decode(json.loads(text), tensors)
        lengths = zip(tensor.shape, tensor.stride(), decoded.stride(), strict=True)
        assert all(ours == theirs for n, ours, theirs in lengths if n > 1 and tensor.numel()), seed


def mutate(node, draw):
    if draw.random() < 0.05:
        return draw.choice([None, -1, 2**70, 1e400, "|O", "load", [], {}, [[]], {"eval": "1"}])
    if isinstance(node, list):
        return [mutate(item, draw) for item in node if draw.random() > 0.03]
    if isinstance(node, dict):
        return {key: mutate(item, draw) for key, item in node.items() if draw.random() > 0.03}
    return node


def test_a_malformed_encoding_is_a_value_error():
    refused = 0
    for seed in range(1500):
        draw = random.Random(seed)
        text, tensors = encode(random_value(draw, 2))
        try:
            decode(mutate(json.loads(text), draw), tensors)
        except ValueError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize("value", [print, object(), numpy.array([None]), {"a": [range(3)]}])
def test_what_would_need_pickling_is_refused(value):
    with pytest.raises(hearsay.UsageError, match="cannot save 'value"):
        encode(value)
