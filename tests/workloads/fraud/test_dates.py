"""A fraud model is not scored on the days that the model it starts from learnt from."""

import json
import re

import pytest

from tests.support.transactions import QUICK, prepared, random_transactions, train
from trainshed.workloads.fraud.splits import dates_of

FRAME = random_transactions()


def test_a_parent_that_saw_the_test_days_is_refused_with_a_split_that_works(tmp_path, capsys):
    parent, child = tmp_path / "parent", tmp_path / "child"
    assert train(FRAME, parent, *QUICK, "data.split=[2024-04-15,2024-05-15]") == 0
    words = [*QUICK, f"init_from={parent}"]
    assert train(FRAME, tmp_path / "early", *words, "data.split=[2024-03-01,2024-04-01]") == 2
    said = "".join(capsys.readouterr())
    assert "has learnt from the times before 2024-05-15" in said
    assert train(FRAME, child, *words, re.search("'(data.split=.*?)'", said)[1]) == 0
    seen = json.loads((child / "model/model.json").read_text())["details"]["seen"]
    assert [each["validated_before"][:10] for each in seen] == ["2024-05-15"] * 2


@pytest.mark.parametrize(("until", "works"), [("2024-04-01", True), ("2024-05-27", False)])
def test_the_split_leaves_room_for_the_delay_of_the_labels(until, works, tmp_path):
    data = prepared(FRAME, tmp_path)
    dates = dates_of(data.ledger, data.splits, data.summary)
    text = dates.later_split(until, "2024-04-03" if works else until)
    assert (text is not None) == works
    if works:
        data = prepared(FRAME, tmp_path, split=[x.strip('"') for x in text[1:-1].split(",")])
        assert str(data.frame["time"][int(data.splits.val[0])])[:10] == until
