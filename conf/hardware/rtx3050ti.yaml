# GeForce RTX 3050 Ti, 4 GB.
defaults: [auto, _self_]

name: rtx3050ti
tier: medium
card: RTX 3050 Ti
memory_gb: 4
nccl: consumer
