# MOVED MODULE trainshed.market.backtest.verdict
from trainshed.market.backtest.verdict import *  # noqa
