# @package _global_
# Closed-form continuous-time network: quantile forecasts that use the real time between rows.
defaults:
  - override /data: bars

lr: 1.0e-3

model:
  _target_: trainshed.workloads.forecasting.cfc.CfC
  name: cfc
  accepts: [bars, table]
  batch_sizes: {cpu: 64, low: 32, medium: 128, high: 256, max: 512}
  width: 32  # size of the state
  backbone: 64  # size of the hidden layer inside the cell
  form: default  # default, no_gate or mixed_memory
  dropout: 0.1  # 0 turns it off
  linear_path: false  # add a linear map of the target's history; helps on seasonal series
  search_space:
    - lr=tag(log,interval(1e-4,1e-2))
    - weight_decay=tag(log,interval(1e-4,0.3))
    - model.dropout=interval(0,0.4)
    - model.width=16,32,64
    - model.backbone=32,64,128
