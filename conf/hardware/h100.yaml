# NVIDIA H100, 80 GB.
defaults: [auto, _self_]

name: h100
tier: max
card: H100
memory_gb: 80
nccl: default
