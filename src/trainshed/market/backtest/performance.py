# MOVED MODULE trainshed.market.backtest.ledger
from trainshed.market.backtest.ledger import *  # noqa
