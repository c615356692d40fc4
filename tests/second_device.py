"""A stand-in for a GPU. Its tensors compute on the CPU, but refuse to mix with CPU tensors or NumPy.

It counts the operators that it is sent, and the times that the host would wait for it.
"""

import traceback
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
MAY_MIX = (aten.copy_.default, aten._to_copy.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)
# The host needs their values, or the size of their result.
WAITING = ("_local_scalar_dense", "nonzero", "unique", "bincount", "masked_select", "repeat_interleave.Tensor", "check")
operators, waits = Counter(), Counter()


def note_wait():
    own = [frame for frame in traceback.extract_stack() if "/volparts/" in frame.filename]
    place = next((frame for frame in own[::-1] if "/common/" not in frame.filename), None)
    waits[f"{place.filename.rpartition('/volparts/')[2]}:{place.lineno}" if place else ""] += 1


def would_wait(function, arguments, options):
    if function in INDEXING:
        return any(own is not None and (type(own) is not Remote or own.dtype == torch.bool) for own in arguments[1])
    if function is aten._to_copy.default:
        crosses = options.get("device") not in (None, arguments[0].device)
        return crosses and not (options.get("non_blocking") and options["device"] == DEVICE)
    if function is aten.copy_.default:
        return arguments[0].device != arguments[1].device and arguments[1].ndim > 0
    return any(name in str(function) for name in WAITING)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        made = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        made.values = values
        return made

    def tolist(self):
        note_wait()
        return self.values.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return run(function, arguments, options or {})


def run(function, arguments, options):
    checked = (arguments[0], arguments[2:]) if function in INDEXING else (arguments, options)  # indices may stay behind
    remote = any(isinstance(own, Remote) for own in tree_flatten((arguments, options))[0])
    local = [own for own in tree_flatten(checked)[0] if type(own) in (torch.Tensor, torch.nn.Parameter) and own.ndim]
    assert not any(type(own) is torch.Tensor and own.is_meta for own in tree_flatten(arguments)[0]), function
    if remote and local and function not in MAY_MIX:
        raise RuntimeError(f"{function} was given tensors on two devices")
    if remote or options.get("device") == DEVICE:
        operators[str(function)] += not function.is_view
        if would_wait(function, arguments, options):
            note_wait()
    if options.get("device") is not None:
        remote, options = options["device"] == DEVICE, options | {"device": torch.device("cpu")}
    plain, options = tree_map_only(Remote, lambda own: own.values, (arguments, options))
    result = function(*plain, **options)
    if function._schema.is_mutable and isinstance(arguments[0], torch.Tensor) and result is plain[0]:
        return arguments[0]
    return tree_map_only(torch.Tensor, Remote, result) if remote else result


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return run(function, arguments, options or {})


class _Literals(TorchFunctionMode):
    """Torch makes tensors of Python's lists and numbers where the operators cannot see it."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        if name == "conj":  # it would only set a flag, which the wrapper loses
            return arguments[0].conj_physical()
        if arguments and isinstance(arguments[0], Remote):
            if name == "numpy" and (options or {}).get("force"):
                note_wait()
                return arguments[0].values.detach().clone().numpy()
            if name == "new_tensor":
                note_wait()
                return Remote(arguments[0].values.new_tensor(arguments[1]))
            if name in ("__getitem__", "__setitem__"):
                index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
                index = tuple(torch.tensor(own).long() if isinstance(own, list) else own for own in index)
                values = [
                    own if torch.is_tensor(own) else torch.tensor(own, dtype=arguments[0].dtype)
                    for own in arguments[2:]
                ]
                arguments = (arguments[0], index, *values)
        return function(*arguments, **(options or {}))


@contextmanager
def second_device():
    operators.clear()
    waits.clear()
    is_enabled = torch.is_autocast_enabled  # it does not know this device
    with (
        _Operators(),
        _Literals(),
        patch("torch.is_autocast_enabled", lambda kind: kind != "meta" and is_enabled(kind)),
    ):
        yield DEVICE
