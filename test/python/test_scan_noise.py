"""Much noise on the CPU comes from a key that PyTorch's generator gives."""

import math

import numpy as np
import pytest
import torch
from torch import distributions
from torch.utils.checkpoint import checkpoint

from rnnc.torch import Scan
from rnnc.torch.scan.noise import draw
from scan_oracle import Spy

COUNT = 1 << 18
KEY = torch.tensor([0x299F31D0A4093822, 0x0370734413198A2E])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def drawn(method, *args, count=COUNT, **kwargs):
    return draw((count,), torch.float32, torch.device("cpu"), method, args, kwargs)


def philox(counter, key):
    for _ in range(10):
        a, c = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = c >> 32 ^ counter[1] ^ key[0], c % 2**32, a >> 32 ^ counter[3] ^ key[1], a % 2**32
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


def words_of_key(blocks):
    places = np.arange(256 * blocks, dtype=np.uint64)
    words = philox((places, 0 * places, 0 * places + 0x13198A2E, 0 * places + 0x03707344), (0xA4093822, 0x299F31D0))
    return np.stack(words).reshape(4, blocks, 256).swapaxes(0, 1).reshape(blocks, 1024)


def test_the_numbers_are_philoxs():
    # Its authors' known answer.
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    words = words_of_key(200)

    def expanded(*law):
        return torch.ops.rnnc.noise(KEY, words.shape, *law).numpy()

    np.testing.assert_array_equal(expanded("uniform", 0, 1), (words >> 8) / 2**24)
    exponentials = -np.log(((words >> 1) + 0.5) / 2**31)
    np.testing.assert_allclose(expanded("exponential", 1, 0), exponentials, rtol=4e-7)
    radii, turns = np.sqrt(2 * exponentials[:, :512]), words[:, 512:]
    angles = (turns // 4 * 4 + 2).astype(np.uint32).view(np.int32) * (math.pi / 2**33)
    pair = radii * np.cos(angles) * np.where(turns & 1, -1, 1), radii * np.sin(angles)
    normals = np.hstack(np.where(turns & 2, pair[::-1], pair))
    np.testing.assert_allclose(expanded("normal", 0, 1), normals, rtol=6e-7)


@pytest.mark.parametrize(
    ("method", "args", "law"),
    [
        ("uniform_", (), distributions.Uniform(0, 1)),
        ("uniform_", (-3, 5), distributions.Uniform(-3, 5)),
        ("normal_", (), distributions.Normal(0, 1)),
        ("normal_", (2, 0.5), distributions.Normal(2, 0.5)),
        ("exponential_", (), distributions.Exponential(1)),
        ("exponential_", (4,), distributions.Exponential(4)),
    ],
)
def test_the_numbers_follow_their_law_and_are_independent(method, args, law):
    with Spy() as spy:
        places = law.cdf(drawn(method, *args).double())
    assert spy.draws[0].shape == (2,)
    # Kolmogorov's test, at a level of 1e-3.
    assert (places.sort().values - torch.linspace(0, 1, COUNT)).abs().max() < 1.95 / COUNT**0.5
    assert abs((places.clamp(max=1 - places) < 5e-4).sum() - COUNT / 1000) < 4 * (COUNT / 1000) ** 0.5
    # With neighbours, the other words of a counter, the next block and the next draw: chi-squared of 255 degrees.
    for other in *(places.roll(lag) for lag in (1, 256, 512, 768, 1024)), law.cdf(drawn(method, *args).double()):
        cells = torch.histogramdd(torch.stack([places, other], 1), [16, 16], range=[0, 1, 0, 1]).hist
        assert ((cells - COUNT / 256) ** 2).sum() / (COUNT / 256) < 255 + 4.5 * 510**0.5


@pytest.mark.parametrize("p", [0, 0.001, 0.7, 1])
def test_bernoulli(p):
    ones = drawn("bernoulli_", p)
    assert set(ones.unique().tolist()) <= {0, 1}
    assert abs(ones.sum() - COUNT * p) <= 4 * (COUNT * p * (1 - p)) ** 0.5


def test_a_uniform_number_stays_below_its_bound():
    assert drawn("uniform_", 2**24, 2**24 + 4).max() < 2**24 + 4


def test_only_the_generator_decides_the_numbers():
    before, runs = torch.get_num_threads(), []
    for threads, count in (1, COUNT), (3, COUNT - 5):
        torch.set_num_threads(threads)
        runs.append(drawn("normal_", count=count, generator=torch.Generator().manual_seed(1)))
    torch.set_num_threads(before)
    assert torch.equal(runs[0][:-5], runs[1])
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())


@pytest.mark.parametrize(("method", "args"), [("normal_", (0, -1)), ("exponential_", (0,)), ("bernoulli_", (2,))])
def test_pytorch_refuses_bad_numbers(method, args):
    with pytest.raises(RuntimeError, match="expects"):
        drawn(method, *args)


def test_the_backward_pass_gets_the_noise_of_its_own_call():
    core = Scan(lambda x, h: (x * torch.randn_like(x), h))
    x, h = torch.ones(64, 2, COUNT // 128, requires_grad=True), torch.zeros(2, 1)
    first, second = core(x, h)[0], checkpoint(core, x, h, use_reentrant=False)[0]
    assert not torch.equal(first, second)
    for y in first, second:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    torch.manual_seed(0)
    assert torch.equal(core(x, h)[0], first)
