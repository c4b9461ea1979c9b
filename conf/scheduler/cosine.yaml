# Lower the learning rate along half a cosine, over the whole budget.
name: cosine
warmup_steps: null  # steps over which the rate rises to lr; null is 0, or 20 for lm
final: 0.0  # the share of lr at which it ends
