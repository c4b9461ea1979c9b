from trainshed.engine.fit import Refit  # noqa  # MOVED
