# Train here if this machine meets the hardware profile, and else on your host, if you name one.
defaults: [local, ssh, _self_]

_target_: trainshed.launchers.auto.Auto
host: null  # unset, $TRAINSHED_GPU_HOST; the keys of launcher=local and launcher=ssh apply too
