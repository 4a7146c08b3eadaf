"""A device that is not the CPU, but computes on it. Like CUDA, it refuses to mix with the CPU.

It also notes each call in which a GPU would make the host wait. Importing this changes torch for good, so only a
process of its own may.
"""

import sys
from collections import Counter
from functools import partial

import torch
from torch.utils._pytree import tree_flatten, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE = torch.device("standin", 0)
WAITS = Counter()  # by the file and line that asked

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES = {aten._to_copy.default, aten.copy_.default}
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
_ANSWERS_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "nms", "_unique2", "bincount"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        with torch.inference_mode(values.is_inference()):
            layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.on_host = values
        return tensor

    def __init__(self, values):
        pass

    def __repr__(self):
        return f"OnDevice({self.on_host})"

    def __tensor_flatten__(self):  # With these two, `Module.to` swaps its parameters for ours.
        return ["on_host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["on_host"])

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE):  # as in inference mode
            return operator._op_dk(_COMPOSITE, *arguments, **options or {})
        return _call(operator, *arguments, **options or {})


def _call(operator, *arguments, **options):
    tensors = [leaf for leaf in tree_flatten((arguments, options))[0] if isinstance(leaf, torch.Tensor)]
    _refuse_mixing(operator, arguments, tensors)
    device = options.get("device") or DEVICE
    if _waits(operator, arguments, options, device):
        WAITS[_caller()] += 1
    if "device" in options:
        options["device"] = "cpu"
    arguments, options = tree_map(lambda leaf: getattr(leaf, "on_host", leaf), (arguments, options))
    given = {id(getattr(tensor, "on_host", tensor)): tensor for tensor in tensors}

    def wrapped(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) in given and operator._schema.is_mutable:
            return given[id(leaf)]
        return leaf if device.type == "cpu" else OnDevice(leaf)

    return tree_map(wrapped, operator(*arguments, **options))


def _refuse_mixing(operator, arguments, tensors):
    if operator in _INDEXING and isinstance(arguments[0], OnDevice):  # Its indices may be anywhere.
        tensors = [arguments[0], *arguments[2:3]]
    if operator not in _COPIES and any(tensor.device.type == "cpu" and tensor.ndim for tensor in tensors):
        raise RuntimeError(f"{operator} mixes devices, at {_caller()}")


def _waits(operator, arguments, options, device):
    if operator is aten._to_copy.default:
        return device.type != arguments[0].device.type and (device.type == "cpu" or not options.get("non_blocking"))
    if operator is aten.copy_.default:
        target, source = arguments[:2]
        return target.device != source.device and (target.device.type == "cpu" or not any(arguments[2:]))
    if operator in _INDEXING:
        indices = [index for index in arguments[1] if index is not None]
        fills = len(arguments) > 2 and arguments[2].device.type == "cpu" and indices[0].dtype == torch.bool
        return not fills and any(index.dtype == torch.bool or index.device.type == "cpu" for index in indices)
    return operator._schema.name.partition("::")[2] in _ANSWERS_THE_HOST


def _caller():
    """Return the innermost place outside torch, torchvision and this file."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in ("torch", "torchvision", "tests"):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}"


_library = torch.library.Library("_", "IMPL")
_library.fallback(_call, "PrivateUse1")  # for what makes a tensor from nothing


def _copy_from(source, target, non_blocking=False):
    return _call(aten.copy_.default, target, source, non_blocking)


_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_copy_from", _copy_from, "PrivateUse1")
for overload in ("default", "start", "start_step"):  # torch would resize an empty tensor, which ours cannot do.
    _aten.impl(getattr(aten.arange, overload), partial(_call, getattr(aten.arange, overload)), "PrivateUse1")
