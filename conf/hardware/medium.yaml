# Any GPU of 4 to 8 GB.
defaults: [auto, _self_]

name: medium
tier: medium
