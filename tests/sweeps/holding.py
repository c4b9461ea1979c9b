"""What quick.py does for its own trials, for a real worker."""

import time

from lightning import Callback

from tests.sweeps.quick import is_held


class Hold(Callback):
    def on_train_batch_end(self, trainer, task, *_):
        while task.state.step == 25 and is_held(["late"], ""):
            time.sleep(0.05)
