# NVIDIA A100, 40 or 80 GB.
defaults: [auto, _self_]

name: a100
tier: max
card: A100
memory_gb: 40
nccl: default
