defaults: [classifier, _self_]
_target_: tests.support.lightning_project.modules.Sharded
