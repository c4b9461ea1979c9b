"""`launcher.nodes`: a list of ssh hosts, or a YAML inventory with settings for each."""

from collections import Counter
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, field_validator

from trainshed.config.parts import Settings
from trainshed.config.schema import Count, RunConfig
from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.hardware.network import is_public, public_refusal
from trainshed.launchers.remote.site import HostSettings


class NodeSettings(Settings):
    """One node. What is unset comes from `hardware.*` and `launcher.*`, or is found out."""

    host: str
    weight: float | None = Field(None, gt=0)
    devices: Count | None = None
    threads: Count | None = None
    python: str | None = Field(None, min_length=1)
    workdir: str | None = Field(None, min_length=1)
    interface: str | None = Field(None, min_length=1)
    address: str | None = Field(None, min_length=1)

    @field_validator("address")
    @classmethod
    def _is_ipv4(cls, text: str | None) -> str | None:
        try:
            return text and str(IPv4Address(text))
        except ValueError:
            raise ValueError("must be an IPv4 address of that node, such as 10.0.0.2") from None

    def settings(self, common: HostSettings) -> HostSettings:
        return common.model_copy(update=self._given("python", "workdir"))

    def config(self, config: RunConfig) -> RunConfig:
        hardware = config.hardware.model_copy(update=self._given("devices", "threads"))
        return config.model_copy(update={"hardware": hardware})

    def _given(self, *keys: str) -> dict[str, Any]:
        return self.model_dump(include=set(keys), exclude_none=True)


def read_inventory(nodes: object) -> list[NodeSettings]:
    if isinstance(nodes, str):
        nodes = _read(Path(nodes).expanduser())
    if isinstance(nodes, dict):
        nodes = [_named(host, settings) for host, settings in nodes.items()]
    if not (nodes and isinstance(nodes, list)):
        raise UserError(
            "launcher=cluster needs its machines: add 'launcher.nodes=[a,b,c]' with the names "
            "that you type after ssh, or launcher.nodes=FILE.yaml."
        )
    trees = [each if isinstance(each, dict) else {"host": each} for each in nodes]
    entries = [
        validate(NodeSettings, t, under=f"launcher.nodes.{t.get('host', '?')}") for t in trees
    ]
    _require_consistency(entries)
    return entries


def refuse_public_addresses(entries: list[NodeSettings]) -> None:
    """Before any node is reached. Each node checks the address that it finds for itself."""
    for entry in entries:
        if entry.address and is_public(entry.address):
            fix = f"In launcher.nodes, give {entry.host} its address on a private network or VPN."
            raise public_refusal(entry.address, fix)


def _read(path: Path) -> object:
    try:
        return yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise UserError(
            f"launcher.nodes={path} cannot be read: {error.strerror}. Name a YAML inventory, or "
            "list the hosts in brackets: 'launcher.nodes=[a,b,c]'."
        ) from None
    except yaml.YAMLError as error:
        raise UserError(f"launcher.nodes={path} is not YAML: {error}") from None


def _named(host: object, settings: object) -> dict[str, object]:
    if not isinstance(settings, dict | None):
        raise UserError(
            f"launcher.nodes: each key is a host, with its settings below it, but {host} has "
            f"{settings!r}. Write, for example, `gpubox: {{devices: 2}}`."
        )
    return (settings or {}) | {"host": host}


def _require_consistency(entries: list[NodeSettings]) -> None:
    for host, count in Counter(entry.host for entry in entries).items():
        if count > 1:
            raise UserError(
                f"launcher.nodes names {host} twice. For several processes there, set its devices."
            )
    unweighted = [entry.host for entry in entries if entry.weight is None]
    if 0 < len(unweighted) < len(entries):
        raise UserError(
            f"launcher.nodes gives no weight to {', '.join(unweighted)}. Give every node one, or "
            "none, to have their speeds measured."
        )
