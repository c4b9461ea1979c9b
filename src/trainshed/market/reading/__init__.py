"""From a vendor's files to clean, adjusted bars. `load.py` lists the steps."""

from trainshed.market.reading.bars import Bars
from trainshed.market.reading.load import load_bars, read_bars
from trainshed.market.reading.options import ReadOptions

__all__ = ["Bars", "ReadOptions", "load_bars", "read_bars"]
