"""Choosing where, and in what precision, the networks run."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from volparts.common.errors import VolpartsError


def choose_device(name: str | int | torch.device, process: int = 0) -> torch.device:
    """Resolve a name such as `auto` to a device that works. The processes of one machine take its GPUs in turn."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and torch.cuda.is_available():
        name = f"cuda:{process % torch.cuda.device_count()}"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise VolpartsError(f"device {name} is not available: {str(error).splitlines()[0]}") from error


def usual_batch(device: torch.device) -> int:
    """Return the photos that pass through the tensor stages together, unless the user says."""
    return {"cpu": 8, "cuda": 256}.get(device.type, 32)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Run in bfloat16 what can bear it, if the device is faster at that."""
    return torch.autocast(device.type, torch.bfloat16) if has_fast_bfloat16(device) else nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Undo `mixed_precision` for a while."""
    return torch.autocast(device.type, enabled=False) if has_fast_bfloat16(device) else nullcontext()


@contextmanager
def torch_defaults(gradients: bool = False) -> Iterator[None]:
    """Undo the caller's inference mode, autocast, TF32, default type and default device, round each entry point."""
    with ExitStack() as stack:
        # Fitting takes gradients, also through the meshes that any earlier call has cached.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(gradients))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(_PROCESS_FLAGS)
        yield


class _ProcessFlags:
    """The flags that all threads share. The first thread to enter sets them, and the last to leave restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.undo = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            self.users += 1
            if self.users == 1:
                self._set()

    def __exit__(self, *_: Any) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.undo.close()

    def _set(self) -> None:
        # TF32 changes the nearest neighbours, and is no finer than the solver's finite differences.
        for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            if backend.fp32_precision not in ("ieee", "none"):
                self.undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        # cuDNN's attention builds a plan for each new shape, which takes far longer than a pass.
        self.undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)


_PROCESS_FLAGS = _ProcessFlags()
