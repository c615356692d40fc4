"""Choosing where, and in what precision, the networks run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from volparts.common.errors import VolpartsError


def choose_device(name: str | int | torch.device, process: int = 0) -> torch.device:
    """The processes of one machine take its GPUs in turn."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{process % torch.cuda.device_count()}"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise VolpartsError(f"device {name} is not available: {str(error).splitlines()[0]}") from error


def usual_batch(device: torch.device) -> int:
    """The photos that pass through the tensor stages together, unless the user says."""
    return {"cpu": 8, "cuda": 256}.get(device.type, 32)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


@contextmanager
def torch_defaults(gradients: bool = False) -> Iterator[None]:
    """Undoes the caller's inference mode, autocast, TF32, default type and default device, round each entry point."""
    with ExitStack() as stack:
        # Fitting takes gradients, also through the meshes that any earlier call has cached.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(gradients))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        # TF32 changes the nearest neighbours.
        for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            if backend.fp32_precision not in ("ieee", "none"):
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield
