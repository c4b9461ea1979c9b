_target_: tests.support.lightning_project.modules.Gan
batch_size: 8
