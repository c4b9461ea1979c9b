"""How busy the machine is, under the names that MLflow's system metrics tab knows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pynvml

from trainshed.hardware.probe import Gpu

GPU_READINGS: dict[str, Callable[[Any], float]] = {
    "utilization_percentage": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
    "memory_usage_megabytes": lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).used / 1e6,
    "power_usage_watts": lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1e3,
    "temperature_celsius": lambda handle: pynvml.nvmlDeviceGetTemperature(
        handle, pynvml.NVML_TEMPERATURE_GPU
    ),
}


def usage(gpus: Sequence[Gpu], folder: Path) -> dict[str, float]:
    """CPU use is the mean since this thread's previous call."""
    memory = psutil.virtual_memory()
    readings = {
        "cpu_utilization_percentage": psutil.cpu_percent(),
        "system_memory_usage_megabytes": (memory.total - memory.available) / 1e6,
        "disk_available_megabytes": psutil.disk_usage(str(folder)).free / 1e6,
    }
    if gpus:
        with suppress(pynvml.NVMLError):
            readings |= _gpu_usage(gpus)
    return {f"system/{name}": value for name, value in readings.items()}


def _gpu_usage(gpus: Sequence[Gpu]) -> dict[str, float]:
    readings = {}
    pynvml.nvmlInit()
    try:
        for index, gpu in enumerate(gpus):
            handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
            for name, read in GPU_READINGS.items():
                with suppress(pynvml.NVMLError):  # laptops and MIG slices lack some readings
                    readings[f"gpu_{index}_{name}"] = read(handle)
    finally:
        pynvml.nvmlShutdown()
    return readings
