from lightning.pytorch import Callback


class CrashOnce(Callback):
    """A fault that the next attempt does not meet."""

    def on_train_batch_end(self, trainer, task, *_):
        if task.state.step == 13 and task.job.attempt == 1:
            raise ConnectionError("planted")
