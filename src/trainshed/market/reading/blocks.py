"""Tables that stand side by side in one sheet, each with its own dates, as Bloomberg's do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import polars as pl

from trainshed.files.find import SUFFIX
from trainshed.tables.header import column_names, key
from trainshed.tables.sheet import Sheet
from trainshed.tables.time_columns import TIME_WORDS


def blocks(sheet: Sheet) -> list[Sheet]:
    """A new table starts wherever a header row repeats itself, from its date on."""
    for level in sheet.header:
        first = next((cell for cell in level if key(cell) in TIME_WORDS), None)
        edges = [i for i, cell in enumerate(level) if cell == first]
        spans = [slice(*ends) for ends in pairwise([*edges, len(level)])]
        if len(spans) > 1 and len({tuple(filter(None, level[span])) for span in spans}) == 1:
            return [_block(sheet, level, span) for span in spans]
    return [sheet]


def _block(sheet: Sheet, level: list[str], span: slice) -> Sheet:
    titles = (cell for other in sheet.header if other is not level for cell in other[span])
    title = next(filter(None, titles), f"column_{span.start + 1}")
    stored = dict(zip(column_names([level[span]]), sheet.sample.columns[span], strict=True))

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for chunk in sheet.chunks([stored[name] for name in columns]):
            yield chunk.rename({stored[name]: name for name in columns})

    return replace(
        sheet,
        name=f"{SUFFIX.sub('', sheet.name)}/{title.replace('/', '-')}",
        label=f"{sheet.label}, {title}",
        sample=pl.DataFrame({name: sheet.sample[old] for name, old in stored.items()}),
        chunks=chunks,
        header=[level[span]],
    )
