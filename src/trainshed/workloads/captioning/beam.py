"""Beam search over a batch of images."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trainshed.workloads.captioning.decoder import Captioner
from trainshed.workloads.captioning.words import END, PAD, START, UNKNOWN


class Found(NamedTuple):
    tokens: Tensor  # [images, longest + 1]: the words, the end, and padding
    scores: Tensor  # [images]: the mean log probability of the words and the end


@torch.no_grad()
def search(network: Captioner, features: Tensor, beam_size: int, longest: int) -> Found:
    """The best caption found for each image, of 1 to `longest` known words.

    A caption that ends takes its place in the beam with it, so the search stops after `beam_size`
    of them. A beam of one is greedy, and one as wide as all captions is exhaustive.
    """
    count, device = len(features), features.device
    images, rows = network.see(features), torch.arange(count, device=device)
    totals = torch.full((count, beam_size), -math.inf, device=device)
    totals[:, 0] = 0
    tokens = torch.full((count, beam_size, 1), START, device=device)
    room = torch.full((count, 1), beam_size, device=device)
    best = Found(
        tokens.new_full((count, longest + 1), PAD), torch.full_like(totals[:, 0], -math.inf)
    )
    past: list[Tensor] = []
    for length in range(longest + 1):
        logits, past = network.step(images, tokens[:, :, -1].flatten(), past)
        steps = _allowed(logits.float().log_softmax(dim=1), length, longest)
        candidates = totals[:, :, None] + steps.unflatten(0, (count, beam_size))
        totals, chosen = candidates.flatten(1).topk(beam_size)
        totals[torch.arange(beam_size, device=device) >= room] = -math.inf
        parents, words = chosen // steps.shape[1], chosen % steps.shape[1]
        tokens = torch.cat([tokens[rows[:, None], parents], words[:, :, None]], dim=2)
        past = [each[:, (rows[:, None] * beam_size + parents).flatten()] for each in past]

        ended = (words == END) & totals.isfinite()
        scores, beams = (totals.where(ended, -math.inf) / (length + 1)).max(dim=1)
        better = scores > best.scores
        best.scores[better] = scores[better]
        best.tokens[better, : length + 1] = tokens[rows, beams, 1:][better]
        room -= ended.sum(dim=1, keepdim=True)
        totals[ended] = -math.inf
        if not totals.isfinite().any():
            break
    return best


def _allowed(steps: Tensor, length: int, longest: int) -> Tensor:
    steps[:, [PAD, START, UNKNOWN]] = -math.inf
    if length == 0:
        steps[:, END] = -math.inf
    if length == longest:
        steps[:, UNKNOWN + 1 :] = -math.inf
    return steps
