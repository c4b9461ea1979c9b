from trainshed.distributed.joining import join_ranks as joined  # noqa  # MOVED
