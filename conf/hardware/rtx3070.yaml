# GeForce RTX 3070, 8 GB.
defaults: [auto, _self_]

name: rtx3070
tier: high
card: RTX 3070
memory_gb: 8
nccl: consumer
