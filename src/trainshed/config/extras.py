from trainshed.errors import how_to_install  # noqa  # MOVED
from trainshed.errors import require_extra as require  # noqa  # MOVED
