# NVIDIA T4, 16 GB.
defaults: [auto, _self_]

name: t4
tier: max
card: T4
memory_gb: 16
nccl: ethernet
