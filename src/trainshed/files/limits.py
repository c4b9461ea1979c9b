"""How large an input may be."""

from trainshed.errors import UserError

MB = 1 << 20
LINE_BYTES = MB
UNPACKED_BYTES = 16_384 * MB
WORKBOOK_BYTES = 1024 * MB
WORKBOOK_CELLS = 50_000_000
JSON_BYTES = 256 * MB  # of one value, which takes about ten times that as Python objects
# Real tables shrink about 5 to 30 times. Small files may shrink as much as they like.
EXPANSION = 200
EXPANSION_FROM = 128 * MB


def check_size(unpacked: int, label: str, limit: int | None = None) -> None:
    limit = limit or UNPACKED_BYTES
    if unpacked > limit:
        raise UserError(
            f"{label} holds more than {limit // MB:,} MB of data, which is the limit for one "
            "file. Split it, or save fewer rows or columns."
        )


def check_expansion(unpacked: int, packed: int, label: str) -> None:
    if unpacked > max(EXPANSION_FROM, EXPANSION * packed):
        raise UserError(
            f"{label} unpacks to more than {EXPANSION} times its size, which is the limit. "
            "If it really is a table, unpack it first."
        )
