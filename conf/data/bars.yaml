# OHLCV bars of one symbol or many, as the vendor gave them.
_target_: trainshed.market.source.BarsSource
kind: bars

path: null # a file, folder, glob or URL; unset, daily S&P 500 and Nasdaq bars
target: return # return, volatility, volume or any column
context: 32 # bars that a forecast sees
horizon: 5 # bars ahead
split: [0.7, 0.15, 0.15] # train, validation, test; or the dates on which the last two start
folds: 1 # walk forward through the test split in this many steps, refitting for each
fold: null # run only this step, counted from 0
features: [] # extra columns by name, or your own {_target_: module.function}
vouch: null # columns or functions that were known in time, however well they foretell returns
costs: auto # of each side of a trade: basis points, ES or NQ; auto is 5, or that future's preset

symbols: null # keep only these symbols, futures roots (ES) or contracts (ESH4)
timezone: null # the zone of times without an offset, and the zone that times are shown in
resample: null # build coarser bars: 30s, 5m, 1h, 1d or 1w
hours: null # keep only this part of the day, such as 09:30-16:00
columns: null # which column plays a role, where its name does not say: {close: Last}
dayfirst: null # whether 01/02/2024 is 1 February, where the file does not show it
decimal: null # the decimal mark, point or comma, where the file does not show it
encoding: null # of text that is neither Unicode nor Western Windows: cp1251, cp932, ...
