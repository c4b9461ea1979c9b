# @package _global_
# Mamba-2: quantile forecasts from a state-space model, at a cost linear in the context.
defaults:
  - override /data: bars

lr: 1.0e-3

model:
  _target_: trainshed.workloads.forecasting.mamba2.Mamba2
  name: mamba2
  accepts: [bars, table]
  batch_sizes: {cpu: 64, low: 8, medium: 64, high: 128, max: 512}
  width: 32  # size of the residual stream; blocks are twice as wide inside
  layers: 2  # Mamba-2 blocks
  state: 16  # size of the state of each channel
  head_width: 16  # channels that share one decay; must divide twice the width
  dropout: 0.1  # 0 turns it off
  linear_path: false  # add a linear map of the target's history; helps on seasonal series
  search_space:
    - lr=tag(log,interval(1e-4,1e-2))
    - weight_decay=tag(log,interval(1e-4,0.3))
    - model.dropout=interval(0,0.4)
    - model.width=16,32,64
    - model.layers=range(1,4)
