"""The typed `optimizer` and `scheduler` groups. Their YAML files say what each key means."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from trainshed.config.parts import Settings
from trainshed.errors import suggest

Decay = Annotated[float, Field(ge=0, lt=1)]


class AdamWConfig(Settings):
    name: Literal["adamw"] = "adamw"
    betas: list[Decay] = Field([0.9, 0.999], min_length=2, max_length=2)
    eps: float = Field(1e-8, gt=0)


class SgdConfig(Settings):
    name: Literal["sgd"] = "sgd"
    momentum: Decay = 0.9
    nesterov: bool = False

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=true needs a momentum above 0.")
        return self


class MuonConfig(Settings):
    name: Literal["muon"] = "muon"
    momentum: Decay = 0.9


class _Schedule(Settings):
    name: str
    warmup_steps: int | None = Field(None, ge=0, strict=True)


class PlateauConfig(_Schedule):
    name: Literal["plateau"] = "plateau"
    factor: float = Field(0.5, gt=0, le=1)
    patience: int = Field(2, ge=0)


class CosineConfig(_Schedule):
    name: Literal["cosine"] = "cosine"
    final: float = Field(0, ge=0, le=1)


class OneCycleConfig(_Schedule):
    name: Literal["onecycle"] = "onecycle"


class ConstantConfig(_Schedule):
    name: Literal["constant"] = "constant"


OptimizerConfig = AdamWConfig | SgdConfig | MuonConfig
SchedulerConfig = PlateauConfig | CosineConfig | OneCycleConfig | ConstantConfig


def optimizer_of(tree: Any) -> Any:
    """None stays None, which is the model's own."""
    if tree is None or isinstance(tree, OptimizerConfig):
        return tree
    if isinstance(tree, dict) and not {"name", "_target_"} & tree.keys():
        raise ValueError(
            "choose one before its keys: optimizer=adamw, optimizer=sgd or optimizer=muon. "
            "The rate and the decay are the root keys lr and weight_decay."
        )
    return _chosen(tree, OptimizerConfig)


def scheduler_of(tree: Any) -> Any:
    if isinstance(tree, SchedulerConfig):
        return tree
    if isinstance(tree, dict) and (tree := {"name": "plateau"} | tree)["name"] != "plateau":
        # A preset such as debug=overfit tunes the default, whichever is chosen after it.
        tree = {key: value for key, value in tree.items() if key not in ("factor", "patience")}
    return _chosen(tree, SchedulerConfig)


OptimizerOrNone = Annotated[OptimizerConfig | None, BeforeValidator(optimizer_of)]
Scheduler = Annotated[SchedulerConfig, BeforeValidator(scheduler_of)]


def _chosen(tree: Any, union: Any) -> Any:
    classes = {each.model_fields["name"].default: each for each in get_args(union)}
    if isinstance(tree, dict) and "_target_" in tree:
        raise ValueError(f"a built-in model takes no _target_ here. Choices: {', '.join(classes)}.")
    name = str(tree.get("name") if isinstance(tree, dict) else tree)
    if not isinstance(tree, dict) or name not in classes:
        raise ValueError(f"{name} is not a choice. {suggest(name, classes)}")
    return classes[name].model_validate(tree)
