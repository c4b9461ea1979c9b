# GeForce RTX 4090, 24 GB.
defaults: [auto, _self_]

name: rtx4090
tier: max
card: RTX 4090
memory_gb: 24
nccl: consumer
