"""Where a model runs, and in which precision."""

import logging
from functools import cache

import torch

from cbir_dist.descriptors.huggingface.internals import has_fast_int8


@cache
def matching_gpus(wish: str) -> list[str]:
    """None is no error: an index built on a GPU must still answer on a laptop."""
    kind = torch.accelerator.current_accelerator(check_available=True)
    present = [f"{kind.type}:{n}" for n in range(torch.accelerator.device_count())] if kind else []
    gpus = [gpu for gpu in present if wish in ("auto", gpu, gpu.partition(":")[0])]
    if not gpus and wish != "auto":
        logging.getLogger(__name__).warning("There is no device %s here; using the CPU.", wish)
    return gpus


def fastest_precision(device: torch.device) -> str:
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return "bfloat16"
    return "int8" if device.type == "cpu" and has_fast_int8() else "float32"
