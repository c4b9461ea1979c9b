# Any GPU of 16 GB and up.
defaults: [auto, _self_]

name: max
tier: max
