"""The older and the open spreadsheet formats. `two_days.xls` was written with xlwt."""

import zipfile
from datetime import datetime
from pathlib import Path

from trainshed.tables.table import read_table

ROWS = [(datetime(2024, 1, 2, 9, 30), 1234.125), (datetime(2024, 1, 3, 9, 31), 1236.5)]
ODS = "application/vnd.oasis.opendocument.spreadsheet"


def test_xls():
    frame = read_table(str(Path(__file__).with_name("two_days.xls")))
    assert (frame.columns, frame.rows()) == (["Date", "Close"], ROWS)


def test_ods(tmp_path):
    def cell(kind, key, value):
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}"/>'

    rows = [cell("string", "string-value", "Date") + cell("string", "string-value", "Close")]
    rows += [cell("date", "date-value", t.isoformat()) + cell("float", "value", x) for t, x in ROWS]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "x.ods", "w") as book:
        book.writestr("mimetype", ODS)
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Prices">{body}</table:table>')
    frame = read_table(str(tmp_path / "x.ods"))
    assert (frame.columns, frame.rows()) == (["Date", "Close"], ROWS)
