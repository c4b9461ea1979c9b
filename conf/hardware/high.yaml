# Any GPU of 8 to 16 GB.
defaults: [auto, _self_]

name: high
tier: high
