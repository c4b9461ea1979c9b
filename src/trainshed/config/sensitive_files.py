# MOVED MODULE trainshed.config.secret_patterns
from trainshed.config.secret_patterns import *  # noqa
