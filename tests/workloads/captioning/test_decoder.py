"""The loss and the search, against the slow and obvious versions."""

from itertools import product

import pytest
import torch

from trainshed.workloads.captioning.dataset import END, PAD, START, CaptionerSizes
from trainshed.workloads.captioning.decoder import Captioner, beam_search
from trainshed.workloads.captioning.scoring import cross_entropy

WORDS, LONGEST = (4, 5, 6), 3
ALL = [list(words) for n in range(1, LONGEST + 1) for words in product(WORDS, repeat=n)]


@pytest.fixture
def network():
    torch.manual_seed(0)
    config = Captioner.Config(width=16, layers=2, heads=2, dropout=0, beam_size=1)
    network = Captioner(config, CaptionerSizes(words=7, regions=4, features=5))
    for layer in network.modules():  # large weights, so that context and image matter
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=0.6)
    torch.nn.init.normal_(network.embedding.weight, std=0.3)
    return network.eval()


@pytest.fixture
def features(network):
    return 3 * torch.randn(24, 4, 5)


def log_probabilities(network, features, words):
    """[images, words + 1, vocabulary], without a cache or padding."""
    tokens = torch.tensor([START, *words]).expand(len(features), -1)
    return network.logits(network(features, tokens)).log_softmax(dim=2)


def total(network, features, words):
    return log_probabilities(network, features, words)[:, range(len(words) + 1), [*words, END]].sum(
        1
    )


def words_found(found):
    return [row[: row.index(END)] for row in found.tokens.tolist()]


def test_the_loss_ignores_padding_and_weighs_tokens(network, features):
    captions = [[4], [5, 6, 4, 4], [6, 5]]
    tokens = torch.tensor([[START, *c, END] + [PAD] * (4 - len(c)) for c in captions])
    loss = cross_entropy(network, features[:3], tokens)
    plain = -sum(total(network, features[[i]], c)[0] for i, c in enumerate(captions))
    assert loss.weight == 10
    torch.testing.assert_close(loss.total, plain)
    gradients = (torch.autograd.grad(each, network.parameters()) for each in (loss.total, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_no_word_sees_a_later_one(network, features):
    first, second = (log_probabilities(network, features, [4, 5, last]) for last in (4, 6))
    torch.testing.assert_close(first[:, :3], second[:, :3])
    assert not torch.allclose(first[:, 3], second[:, 3])


@torch.no_grad()
def test_a_wide_beam_is_an_exhaustive_search(network, features):
    scores = torch.stack([total(network, features, words) / (len(words) + 1) for words in ALL])
    best = scores.max(dim=0)
    found = beam_search(network, features, len(ALL), LONGEST)
    assert words_found(found) == [ALL[index] for index in best.indices]
    torch.testing.assert_close(found.scores, best.values)
    assert words_found(beam_search(network, features, 1, LONGEST)) != words_found(found)


def plain_search(network, image, size):
    live, ended = [(0.0, [])], []
    while live:
        candidates = []
        for score, words in live:
            steps = log_probabilities(network, image[None], words)[0, -1]
            allowed = [*(WORDS if len(words) < LONGEST else ()), *([END] if words else ())]
            candidates += [(score + steps[word].item(), [*words, word]) for word in allowed]
        kept = sorted(candidates, reverse=True)[: size - len(ended)]
        ended += [(score / len(words), words[:-1]) for score, words in kept if words[-1] == END]
        live = [(score, words) for score, words in kept if words[-1] != END]
    return max(ended)[1]


@pytest.mark.parametrize("size", [1, 2, 5])
@torch.no_grad()
def test_a_batch_is_searched_as_each_image_alone(network, features, size):
    expected = [plain_search(network, image, size) for image in features]
    assert words_found(beam_search(network, features, size, LONGEST)) == expected
    assert len(set(map(len, expected))) > 1


def test_the_loss_is_finite_in_bfloat16_with_a_constant_feature(network, features):
    features[:, :, 0] = 7
    network.standardise_on(features)
    features[:, :, 0] = 8
    with torch.autocast("cpu", torch.bfloat16):
        loss = cross_entropy(network, features[:1].half(), torch.tensor([[START, 4, END]]))
    assert loss.total.isfinite()
