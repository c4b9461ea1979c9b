from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.workloads.language.tokens import BYTES_ONLY, Tokenizer, checked, learn, words

TEXT = "the theme of these thin thesis titles: naïve 日本語 日本 __init__    aaaa aaa\n\n".encode()
TOKENIZER = learn([TEXT * 2], 300)


def merged(tokens, pair, new):
    result = []
    for token in tokens:
        if result and (result[-1], token) == pair:
            result[-1] = new
        else:
            result.append(token)
    return result


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.binary(max_size=9) | st.sampled_from(words(TEXT)), max_size=12).map(b"".join))
def test_any_bytes_come_back_and_are_counted_exactly(text):
    for tokenizer in (TOKENIZER, Tokenizer([])):
        tokens = tokenizer.encode(text)
        assert tokenizer.decode(tokens) == text
        assert tokenizer.lengths[tokens].sum() == len(text)


def test_it_learns_and_encodes_as_the_plain_algorithm_does():
    split, merges = [list(word) for word in words(TEXT * 2)], []
    while BYTES_ONLY + len(merges) < 300:
        counts = Counter(pair for word in split for pair in pairwise(word))
        merges.append(min(counts, key=lambda pair: (-counts[pair], pair)))
        split = [merged(word, merges[-1], 256 + len(merges)) for word in split]
    assert TOKENIZER.merges == merges
    assert TOKENIZER.encode(TEXT * 2).tolist() == [token for word in split for token in word]


def test_a_small_text_fills_less_of_the_vocabulary():
    assert len(learn([b"abab cd"], 2048)) == BYTES_ONLY + 1


@pytest.mark.parametrize("merges", [[(1, 257)], [(-1, 2)], [(n, n) for n in range(256, 300)]])
def test_stored_merges_are_checked(merges):
    with pytest.raises(ValueError, match="token"):
        checked(merges)
