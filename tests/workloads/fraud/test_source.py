from functools import partial

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from tests.support.advice import advised, followed
from tests.support.transactions import prepared, random_transactions
from trainshed.errors import UserError
from trainshed.tables.timeline import DAY
from trainshed.workloads.fraud.reading import party_key
from trainshed.workloads.fraud.source import TransactionSource

FRAME = random_transactions()
TIME = pl.col("time")


def own_columns(data):
    return data.features.encoding.names[: data.features.encoding.own]


def test_tabformer_loads_as_it_is(tmp_path):
    table = FRAME.select(
        User=pl.col("user") // 2,
        Card=pl.col("user") % 2,
        Year=TIME.dt.year(),
        Month=TIME.dt.month(),
        Day=TIME.dt.day(),
        Time=TIME.dt.strftime("%H:%M"),
        Amount=pl.format("${}", pl.col("amount") - 5),
        **{"Use Chip": "channel", "Merchant Name": pl.col("merchant") - 2**62},
        **{"Errors?": None, "Is Fraud?": pl.col("fraud").replace_strict({0: "No", 1: "Yes"})},
    ).sort("User", "Card")
    data, plain = prepared(table.write_csv(), tmp_path, "cards.csv"), prepared(FRAME, tmp_path)
    assert data.summary == plain.summary
    assert data.frame["time"].equals(plain.frame["time"])
    np.testing.assert_allclose(data.frame["amount"].sort() + 5, plain.frame["amount"].sort())
    assert own_columns(data)[:2] == ["category:Use Chip", "category:Errors?"]


def test_only_declared_columns_are_features(tmp_path):
    names = {"time": "TX_DATETIME", "user": "CUSTOMER_ID", "merchant": "TERMINAL_ID"}
    table = FRAME.rename(names | {"amount": "TX_AMOUNT", "fraud": "TX_FRAUD"})
    table = table.with_columns(TX_FRAUD_SCENARIO="TX_FRAUD", refunded="TX_FRAUD")
    assert own_columns(prepared(table, tmp_path)) == ["amount", "hour", "weekday"]
    declared = prepared(table, tmp_path, features=["distance", "refunded"], categories="channel")
    assert len(own_columns(declared)) == 6
    assert [text[:20] for text in declared.warnings] == ["refunded alone tells"]
    for name in ("TX_FRAUD_SCENARIO", "TX_FRAUD"):
        with pytest.raises(UserError, match=f"{name} (gives|is) the label"):
            prepared(table, tmp_path, features=name)


def test_the_fingerprint_follows_the_values_and_not_the_file(tmp_path):
    fingerprint = prepared(FRAME, tmp_path).fingerprint
    text = FRAME.reverse().rename({"user": "who"}).write_csv(separator=";", decimal_comma=True)
    assert prepared(text, tmp_path, "other.csv", user="who").fingerprint == fingerprint
    for name in ("user", "merchant", "amount", "fraud"):
        other = FRAME.clone()
        other[700, name] = abs(1 - other[700, name])
        assert prepared(other, tmp_path).fingerprint != fingerprint, name


@pytest.mark.parametrize("split", [(0.7, 0.15, 0.15), ("2024-04-01", "2024-05-01")])
def test_labels_that_train_or_choose_are_known_before_the_test(tmp_path, split):
    data = prepared(FRAME, tmp_path, split=split, label_delay="2w")
    train, val, test = (data.ledger.time[rows] for rows in data.splits)
    assert train.max() < val.min() and 14 * DAY < test.min() - val.max() < 16 * DAY
    assert data.splits.test.tolist() == list(range(len(FRAME) - len(test), len(FRAME)))


def test_gaps_are_kept_or_named(tmp_path):
    table = FRAME.clone()
    table[3, "time"], table[4, "amount"], table[5, "fraud"] = None, None, None
    table[6, "merchant"], table[7, "merchant"] = None, None
    data = prepared(table, tmp_path)
    assert [text.split(" ", 3)[:3] for text in data.warnings] == [
        ["Left", "out", "2"],
        ["1", "transactions", "have"],
        ["2", "transactions", "name"],
    ]
    assert 5 not in data.frame["row"].gather(data.splits.train)
    assert len(np.unique(data.ledger.nodes[:, 1])) == 20 + 2


def test_a_word_for_nothing_names_no_merchant(tmp_path):
    names = pl.format("shop {}", "merchant").replace({"shop 1": "N/A", "shop 2": "NULL"})
    data = prepared(FRAME.with_columns(names).write_csv(), tmp_path, "cards.csv")
    assert data.frame["merchant"].null_count() == FRAME["merchant"].is_in([1, 2]).sum()


@pytest.mark.parametrize("words", [("Not_Fraud", "FRAUD"), ("non-fraud", "fraud"), ("Nein", "Ja")])
def test_labels_in_words(tmp_path, words):
    table = FRAME.with_columns(pl.col("fraud").replace_strict([0, 1], words))
    assert prepared(table, tmp_path).frame.equals(prepared(FRAME, tmp_path).frame)


def test_leading_zeros_make_no_other_category_or_card(tmp_path):
    def coded(card, code):
        table = FRAME.with_columns(card=pl.lit(card), mcc=pl.lit(code))
        data = prepared(table, tmp_path, categories="mcc")
        return data.features.encoding.levels, data.frame.select(party_key("user")).rows()

    assert coded("01", "0742") == coded(1, 742) != coded(10, 742)


def test_an_accent_that_is_stored_apart_makes_no_other_merchant(tmp_path):
    names = (
        pl.when(pl.col("merchant") < 9)
        .then(pl.lit("Le Café"))
        .otherwise(pl.lit("Le\xa0Cafe\u0301"))
    )
    data = prepared(FRAME.with_columns(merchant=names), tmp_path)
    assert len(np.unique(data.ledger.nodes[:, 1])) == 1


def test_long_ids_that_are_no_card_numbers_stay_as_they_are(tmp_path):
    data = prepared(FRAME.with_columns(pl.col("user") + 4 * 10**15), tmp_path)
    assert not data.warnings and data.frame["user"].min() == str(4 * 10**15)


def test_ids_that_a_spreadsheet_has_rounded_are_warned_of(tmp_path):
    data = prepared(FRAME.with_columns(pl.col("merchant") + 2.0**62), tmp_path)
    assert "several may count as one" in data.warnings[0]


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (FRAME.drop("user", "amount"), {}, "Add data.user=COLUMN data.amount=COLUMN. The table"),
        (FRAME, {"merchant": "merchnt"}, "no column merchnt. Did you mean merchant?"),
        (FRAME, {"features": "channel"}, "move the column to data.categories"),
        (FRAME.with_columns(pl.col("fraud") * 2), {}, "the column fraud holds '2'"),
        (FRAME.with_columns(fraud=0), {}, r"Too few frauds to train on \(training 0 of"),
        (FRAME.with_columns(fraud=1), {}, "holds only frauds"),
        (FRAME.with_columns(fraud=None), {}, "No transaction has a label"),
        (FRAME.head(70), {}, "a shorter data.label_delay"),
        (FRAME.head(1), {}, "a shorter data.label_delay"),
        (FRAME.clear(), {}, "no rows"),
    ],
)
def test_bad_tables_are_refused(tmp_path, table, settings, message):
    with pytest.raises(UserError, match=message):
        prepared(table, tmp_path, **settings)


SERIAL = TIME.dt.epoch("s") / 86_400 + 25_569


@pytest.mark.parametrize(
    "times",
    [
        {"time": SERIAL},
        {"TX_DATETIME": SERIAL},
        {"Trans Date": SERIAL.cast(int), "Trans Time": SERIAL % 1 + 1e-9},
        {"date": SERIAL.cast(int), "time": TIME.dt.to_string("%H:%M")},
        {"tx_timestamp": TIME.dt.epoch("s")},
    ],
    ids=" ".join,
)
def test_a_spreadsheet_s_serial_dates(tmp_path, times):
    text = FRAME.select(pl.exclude("time"), **times).write_csv(float_scientific=False)
    data = prepared(text, tmp_path, "cards.csv")
    assert data.frame["time"].dt.replace_time_zone(None).to_list() == FRAME["time"].to_list()
    assert not data.warnings


def test_rows_that_data_where_keeps_keep_their_numbers(tmp_path):
    data = prepared(FRAME.write_csv(), tmp_path, "cards.csv", where={"channel": ["web", "chip"]})
    kept = FRAME.with_row_index().filter(pl.col("channel") != "swipe")
    assert data.frame.sort("row")["row", "amount"].rows() == kept["index", "amount"].rows()


def test_a_refusal_s_advice_gives_the_transactions(tmp_path):
    plain = prepared(FRAME, tmp_path).fingerprint

    def read(table, **given):
        return partial(prepared, table, tmp_path, "cards.csv", **given)

    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        FRAME.group_by("user").len().write_excel(book, "Users")
        FRAME.write_excel(book, "Card payments")

    def from_workbook(**keys):
        config = TransactionSource.Config(path=str(tmp_path / "book.xlsx"), **keys)
        return TransactionSource(config).prepare(tmp_path, write=False)

    assert followed(from_workbook, "data.sheet").fingerprint == plain
    early = FRAME.filter(TIME.dt.day() < 13)
    data = followed(read(early.write_csv(datetime_format="%d/%m/%Y %H:%M")), "data.dayfirst")
    assert data.frame["time"].to_list() == early["time"].to_list()
    with pytest.raises(UserError) as refusal:
        read(FRAME.rename({"user": "who", "amount": "EUR"}).write_csv())()
    assert advised(str(refusal.value)) == {"user": "COLUMN", "amount": "COLUMN"}
    renamed = read(FRAME.rename({"user": "who", "amount": "EUR"}).write_csv())
    assert renamed(user="who", amount="EUR").fingerprint == plain
    moved = read(FRAME.write_csv(), categories="channel")()
    assert moved.features.encoding.levels.keys() == {"category:channel"}
    with pytest.raises(UserError, match=r"a shorter data\.label_delay"):
        read(FRAME.head(90).write_csv())()
    assert len(read(FRAME.head(90).write_csv(), label_delay=0)().frame) == 90


def test_real_files(real_data, tmp_path):
    def load(path):
        return TransactionSource(TransactionSource.Config(path=str(path))).prepare(tmp_path)

    one_user = load(real_data / "fraud/User0_credit_card_transactions.csv")
    assert (one_user.summary["transactions"], one_user.summary["frauds"]) == (19_963, 27)
    assert "Too few frauds to trust any score (training 10 of" in one_user.warnings[0]

    (file,) = real_data.glob("fraud/handbook*.parquet")
    pl.read_parquet(file).filter(pl.col("TERMINAL_ID") < 500).write_parquet(
        tmp_path / "some.parquet"
    )
    handbook = load(tmp_path / "some.parquet")
    assert handbook.preparation.columns.inputs().keys() == {
        *("TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", "TX_FRAUD", "TRANSACTION_ID")
    }
