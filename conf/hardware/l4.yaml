# NVIDIA L4, 24 GB.
defaults: [auto, _self_]

name: l4
tier: max
card: L4
memory_gb: 24
nccl: ethernet
