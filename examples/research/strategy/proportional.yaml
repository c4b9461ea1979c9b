# Long and short in proportion to the forecasts. The function is in ../desk.py.
_target_: desk.proportional
gross: 1.0  # the sizes of the weights add up to this
rebalance: 1
borrow: 0
