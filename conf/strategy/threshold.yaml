# Long or short each symbol whose forecast pays for the trade. The default.
_target_: trainshed.market.strategies.threshold
rebalance: 1  # bars between its decisions
borrow: 0  # a year's fee on short positions, in basis points; futures pay none
