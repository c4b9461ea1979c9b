# Any GPU under 4 GB.
defaults: [auto, _self_]

name: low
tier: low
