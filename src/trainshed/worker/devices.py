from trainshed.worker.hardware import hiding_unused_gpus as keeping_to  # noqa  # MOVED
