import pytest

from trainshed.workloads.captioning.dataset import (
    END,
    START,
    UNKNOWN,
    Vocabulary,
    sentence_of,
    words_of,
)


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A dog\u2019s tri-colored ball, at 3.5 m .", "a dog's tri-colored ball at 3.5 m"),
        ("Cafe\u0301 <end>!", "caf\u00e9 end"),
        ("Собака бежит.", "собака бежит"),
        ("एक कुत्ता दौड़ता है।", "एक कुत्ता दौड़ता है"),
        ("كلب يركض؟", "كلب يركض"),
        ("一只狗和2个TV。", "一 只 狗 和 2 个 tv"),
        ("犬がボール", "犬 が ボ ー ル"),
        ("วิ่ง", "วิ่ ง"),
        ("개가 달린다", "개가 달린다"),
        ("a 🐕", "a 🐕"),
        (" ... ", ""),
    ],
)
def test_words_in_any_script(caption, words):
    assert words_of(caption) == words.split()


@pytest.mark.parametrize("sentence", ["一只狗在跑", "犬がボール", "สุนัขวิ่ง", "a dog", "개가 달린다"])
def test_a_sentence_has_spaces_only_where_its_script_does(sentence):
    assert sentence_of(words_of(sentence)) == sentence


def test_rare_words_are_unknown():
    vocabulary = Vocabulary.of([["a", "dog"], ["a", "cat"], ["dog", "a"]], min_count=2)
    assert vocabulary.words == ["a", "dog"]
    assert vocabulary.encode(["dog", "cat"]) == [START, 5, UNKNOWN, END]
    assert vocabulary.decode([START, 4, 5, END, 0]) == ["a", "dog"]
