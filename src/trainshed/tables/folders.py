from trainshed.files.downloads import Downloads  # noqa  # MOVED
from trainshed.files.downloads import ONLY_WHAT_IS_NAMED  # noqa  # MOVED


from trainshed.files.walk import walk as files_under  # noqa  # MOVED
