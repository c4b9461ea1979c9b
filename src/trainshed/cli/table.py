"""Tables on standard output."""

from collections.abc import Sequence

from trainshed.report.columns import aligned


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(aligned(header, rows))
