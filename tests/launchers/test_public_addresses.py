"""The refusal of public addresses. The interfaces are made up, and no socket can be opened."""

import socket
from types import SimpleNamespace

import psutil
import pytest

from tests.support.training import TOY
from trainshed.cli.main import run
from trainshed.errors import UserError
from trainshed.hardware.network import Interface, is_public
from trainshed.launchers.cluster import launcher, on_node
from trainshed.launchers.cluster.on_node import NodeFacts
from trainshed.launchers.remote.job import Unreachable
from trainshed.launchers.slurm import rank

PUBLIC = "11.22.33.44"


@pytest.fixture(autouse=True)
def no_sockets(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("a socket was opened"))
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def machine(monkeypatch):
    def having(**addresses):
        listed = {
            name: [SimpleNamespace(family=socket.AF_INET, address=each) for each in own]
            for name, own in ({"lo": ["127.0.0.1"]} | addresses).items()
        }
        monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)

    for module in (on_node, rank):  # the default route is the public one
        monkeypatch.setattr(module, "source_address", lambda _: PUBLIC)
    return having


def ask(tmp_path, **known):
    question = {"address": None, "interface": None, "towards": "10.0.0.9", "allow_public": False}
    return NodeFacts(**on_node.facts(tmp_path, question | known | {"port": 0}))


def test_the_private_ranges_and_those_of_vpns_are_not_public():
    private = ["10.1.2.3", "172.31.0.1", "192.168.1.1", "100.101.102.103", "127.0.0.1"]
    assert not any(map(is_public, private))
    assert all(map(is_public, [PUBLIC, "172.32.0.1", "100.128.0.1"]))


@pytest.mark.parametrize("known", [{}, {"address": PUBLIC}, {"interface": "eth0"}])
def test_a_node_refuses_its_public_address_and_names_its_private_one(machine, tmp_path, known):
    machine(eth0=[PUBLIC], wg0=["10.8.0.2"])
    with pytest.raises(UserError, match=rf"{PUBLIC}, a public.*has wg0 \(10.8.0.2\)\..*allow_pub"):
        ask(tmp_path, **known)


def test_a_private_address_behind_a_public_one_is_refused(machine, tmp_path):
    """gloo takes the first address of an interface."""
    machine(eth0=[PUBLIC, "10.10.0.5"])
    with pytest.raises(UserError, match=rf"{PUBLIC}, a public.*no private interface.*VPN"):
        ask(tmp_path, address="10.10.0.5")


def test_both_fixes_work(machine, tmp_path, monkeypatch):
    machine(eth0=[PUBLIC], wg0=["10.8.0.2"])
    tried = []
    monkeypatch.setattr(on_node, "_free_port", lambda address, _: tried.append(address) or 2000)
    assert ask(tmp_path, interface="wg0").address == "10.8.0.2"
    assert ask(tmp_path, allow_public=True).interface == "eth0"
    assert tried == ["10.8.0.2", PUBLIC]


def test_an_inventory_is_refused_before_any_node_is_asked(tmp_path, capsys, monkeypatch):
    asked = []

    def survey(host, _):
        asked.append(host.name)
        raise Unreachable("It is off.")

    monkeypatch.setattr("trainshed.launchers.remote.host.recent_survey", survey)
    monkeypatch.setattr(launcher.Cluster, "check_command", lambda *_: None, raising=False)
    words = ["train", *TOY, "launcher=cluster", f"run_dir={tmp_path}/run"]
    assert run([*words, f"launcher.nodes=[{{host:a,address:{PUBLIC}}}]"]) == 2
    assert f"{PUBLIC}, a public address" in capsys.readouterr().err
    assert run([*words, "launcher.nodes=[{host:a,address:a.example}]"]) == 2
    assert "must be an IPv4 address" in capsys.readouterr().err
    assert not asked and not (tmp_path / "run").exists()
    allowed = [f"launcher.nodes=[{{host:a,address:{PUBLIC}}}]", "launcher.allow_public=true"]
    assert run([*words, *allowed, "dry_run=true"]) == 0


@pytest.mark.parametrize(
    ("variable", "value", "chosen"),
    [
        ("NCCL_SOCKET_IFNAME", "ib", "ib10"),
        ("NCCL_SOCKET_IFNAME", "=absent,ib1", "ib1"),
        ("GLOO_SOCKET_IFNAME", "ib1", "ib1"),
        ("NCCL_SOCKET_IFNAME", "^docker0,ib1", None),
        ("NCCL_SOCKET_IFNAME", "eth0", None),
        ("NCCL_SOCKET_IFNAME", "", None),
    ],
)
def test_a_slurm_rank_takes_the_named_interface_or_refuses(
    machine, monkeypatch, capfd, variable, value, chosen
):
    machine(eth0=[PUBLIC], ib10=["10.1.0.2"], ib1=["10.2.0.2"])
    for name, text in {variable: value, "SLURMD_NODENAME": "n7", "MASTER_ADDR": "head"}.items():
        monkeypatch.setenv(name, text)
    if chosen:
        assert rank.own_interface("head", allow_public=False).name == chosen
    else:
        with pytest.raises(SystemExit, match="2"):
            rank.main(["no-such-worker"])
        assert f"On n7: The ranks would listen on {PUBLIC}" in capfd.readouterr().out
        assert rank.own_interface("head", allow_public=True) == Interface("eth0", PUBLIC)
