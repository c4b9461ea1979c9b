import os
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.workloads.language.tokenizer import (
    BYTES_ONLY,
    Tokenizer,
    check_merges,
    learn_tokenizer,
    split_words,
)

TEXT = "the theme of these thin thesis titles: naïve 日本語 日本 __init__    aaaa aaa\n\n".encode()
TOKENIZER = learn_tokenizer([TEXT * 2], 300)


def merged(tokens, pair, new):
    result = []
    for token in tokens:
        if result and (result[-1], token) == pair:
            result[-1] = new
        else:
            result.append(token)
    return result


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.binary(max_size=9) | st.sampled_from(split_words(TEXT)), max_size=12).map(b"".join)
)
def test_any_bytes_come_back_and_are_counted_exactly(text):
    for tokenizer in (TOKENIZER, Tokenizer([])):
        tokens = tokenizer.encode(text)
        assert tokenizer.decode(tokens) == text
        assert tokenizer.lengths[tokens].sum() == len(text)


def test_it_learns_and_encodes_as_the_plain_algorithm_does():
    split, merges = [list(word) for word in split_words(TEXT * 2)], []
    while BYTES_ONLY + len(merges) < 300:
        counts = Counter(pair for word in split for pair in pairwise(word))
        merges.append(min(counts, key=lambda pair: (-counts[pair], pair)))
        split = [merged(word, merges[-1], 256 + len(merges)) for word in split]
    assert TOKENIZER.merges == merges
    assert TOKENIZER.encode(TEXT * 2).tolist() == [token for word in split for token in word]


def test_a_small_text_fills_less_of_the_vocabulary():
    assert len(learn_tokenizer([b"abab cd"], 2048)) == BYTES_ONLY + 1


@pytest.mark.parametrize(
    ("merges", "message"),
    [
        ([(1, 257)], "does not exist"),
        ([(-1, 2)], "does not exist"),
        ([(1, 1), *((n, n) for n in range(257, 300))], "longer than any word"),
        ([(n, n) for n in range(256, 300)], "the same text"),
        ([(1, 1), (257, 1), (1, 257)], "the same text"),
    ],
)
def test_stored_merges_are_checked(merges, message):
    with pytest.raises(ValueError, match=message):
        check_merges(merges)


_LEARN_AND_FORK = """
import os, psutil
from trainshed.workloads.language.tokenizer import learn_tokenizer
threads = psutil.Process().num_threads()
learn_tokenizer([b"the theme of these"] * 2, 300).encode(b"the thesis")
assert psutil.Process().num_threads() == threads and "TOKENIZERS_PARALLELISM" not in os.environ
os.wait() if os.fork() else os._exit(0)
"""


def test_the_library_starts_no_thread_and_a_fork_prints_nothing():
    env = {key: value for key, value in os.environ.items() if key != "TOKENIZERS_PARALLELISM"}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", _LEARN_AND_FORK]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
