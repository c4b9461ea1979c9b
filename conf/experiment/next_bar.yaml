# @package _global_
# Forecast only the next bar's return.
data:
  horizon: 1
