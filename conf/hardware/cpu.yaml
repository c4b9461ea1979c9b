# The CPU, even where there is a GPU.
defaults: [auto, _self_]

name: cpu
tier: cpu
