# @package _global_
# A small causal transformer that continues text, judged in bits per byte against an n-gram.
defaults:
  - override /data: corpus

lr: 8.0e-3
max_steps: 500  # a few minutes on a CPU; null trains for `epochs`
weight_decay: 0.1

model:
  _target_: trainshed.workloads.language.transformer.Transformer
  name: lm
  accepts: [corpus]
  batch_sizes: {cpu: 16, low: 16, medium: 32, high: 64, max: 128}
  width: 128  # size of the residual stream; a multiple of 4 times the heads
  layers: 3  # blocks of attention and a feed-forward layer
  heads: 4  # attention heads
  dropout: 0.0  # on each branch; helps when the text is seen many times
  search_space:  # for search=optuna
    - lr=tag(log,interval(2e-3,3e-2))
    - weight_decay=tag(log,interval(1e-2,0.5))
    - model.width=choice(96,128,192)
    - model.layers=range(2,5)
