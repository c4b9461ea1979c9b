from trainshed.errors import require_extra as require  # noqa  # MOVED
