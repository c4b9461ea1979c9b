# @package _global_
# A small network with dropout, for tests of the engine.
defaults:
  - override /data: toy

lr: 1.0e-2

model:
  _target_: tests.support.toy_task.ToyNetwork
  name: toy
  accepts: [toy]
  batch_sizes: {cpu: 20, low: 4, medium: 8, high: 16, max: 32}
  width: 8
  dropout: 0.2
  batch_norm: false
  fits: 1000  # the largest micro-batch that does not run out of memory
  short_rank: 0  # the rank whose memory that is
  nan_steps: []
