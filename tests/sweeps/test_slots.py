import pytest

from trainshed.config.compose import Composer
from trainshed.contract.launcher import Place
from trainshed.hardware.choice import choose
from trainshed.hardware.probe import Gpu, Machine
from trainshed.sweeps.checks import make_slots


@pytest.fixture(scope="module")
def base():
    return Composer().config([])


def machine(cores=16, gpus=0, memory_mib=64_000):
    cards = (Gpu(f"GPU-{n}", "NVIDIA L4", 23034, 22000 - n, (8, 9)) for n in range(gpus))
    return Machine(cores, memory_mib, tuple(cards))


def filled(base, machines, *words, trials=100):
    """Each slot's host, and what a trial chooses there."""
    config = Composer().amend(base, words)
    places = [Place(config.launcher.model_copy(update={"host": h}), m) for h, m in machines.items()]
    return [
        (slot.host, there and choose(slot.assign(config).hardware, there, config.model.batch_sizes))
        for slot in make_slots(places, [config], trials)
        for there in [machines[slot.host]]
    ]


def cards(slots):
    return [[int(gpu.uuid[4:]) for gpu in choice.gpus] for _, choice in slots]


def test_trials_share_the_cores_whatever_omp_num_threads_says(base, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    here = {"a": machine(cores=8)}
    assert [c.threads for _, c in filled(base, here, "parallel=2")] == [4, 4]
    assert [c.threads for _, c in filled(base, here, "parallel=auto")] == [1] * 8
    assert [c.threads for _, c in filled(base, here, "parallel=auto", trials=2)] == [4, 4]
    assert len(filled(base, here, "parallel=auto", "hardware.threads=2", "hardware.devices=2")) == 2
    assert len(filled(base, {"a": machine(cores=64, memory_mib=8000)}, "parallel=auto")) == 5


def test_each_trial_gets_gpus_of_its_own(base):
    here = {"a": machine(gpus=5)}
    assert cards(filled(base, here, "parallel=auto")) == [[0], [1], [2], [3], [4]]
    assert cards(filled(base, here, "parallel=auto", "hardware.devices=2")) == [[0, 2], [1, 3]]


def test_trials_on_one_gpu_keep_the_batch_size_and_take_smaller_bites(base):
    slots = filled(base, {"a": machine(gpus=2)}, "parallel=3")
    assert cards(slots) == [[0], [1], [0]]
    assert [(c.batch_size, c.micro_batch_size) for _, c in slots] == [
        (256, 64),
        (256, 256),
        (256, 64),
    ]


def test_a_pool_is_filled_by_what_each_host_has(base):
    pool = {"small": machine(gpus=1), "large": machine(gpus=4)}
    for word, expected in {"parallel=null": (1, 1), "parallel=4": (1, 3)}.items():
        hosts = [host for host, _ in filled(base, pool, word)]
        assert (hosts.count("small"), hosts.count("large")) == expected


def test_a_scheduler_gets_many_at_once(base):
    assert len(filled(base, {"slurm": None}, "parallel=auto")) == 16
