"""An accelerator that computes on the CPU and refuses what CUDA or MPS would refuse.

It refuses tensors from two devices in one operation, float64, a CPU generator, `.numpy()`, and a
fused optimiser's tensors in different layouts. It has no autocast, pinned memory or collectives.
Importing this makes it the process's accelerator for good, so do that in a process of its own,
before any backward pass.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

NAME = "pretend"
aten = torch.ops.aten
TRANSFERS = {aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


@contextmanager
def pretend_device():
    """Yield the device. It shares the CPU's generator, so a run draws the same numbers on both."""
    torch.autograd.set_multithreading_enabled(False)  # The modes below hold for this thread only.
    torch.__future__.set_swap_module_params_on_conversion(True)
    with _Operations(), _Literals():
        yield torch.device(NAME, 0)


class _Backend(backend_registration._DummyBackendModule):
    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return []


backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())


class _Remote(torch.Tensor):
    """A tensor on the device, whose numbers are in the CPU tensor `held`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        remote = torch.Tensor._make_wrapper_subclass(
            cls,
            held.shape,
            strides=held.stride(),
            storage_offset=held.storage_offset(),
            dtype=held.dtype,
            device=torch.device(NAME, 0),
        )
        remote.held = held
        return remote

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        memo[id(self)] = torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy
        return memo[id(self)]

    def __repr__(self):
        return f"{self.held} on {NAME}"

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("Copy the tensor to the CPU first.")
        return self.held.numpy(force=True)


def _is_pretend(device):
    return device is not None and torch.device(device).type == NAME


def _tensors(values):
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [each for members in lists for each in members if isinstance(each, torch.Tensor)]


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)(_mapped(function, each) for each in value)
    return function(value) if isinstance(value, torch.Tensor) else value


def _on_the_cpu(value):
    return _mapped(lambda tensor: getattr(tensor, "held", tensor), value)


def _refuse_what_a_device_would(operation, args, kwargs):
    kind = operation.overloadpacket
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} got a generator of another device.")
    if kind is aten._to_copy and isinstance(args[0], _Remote):
        _Remote(torch.empty(0, dtype=kwargs.get("dtype") or args[0].dtype))  # It converts first.
    if kind is aten._fused_adamw_:
        for tensors in zip(*args[:4], strict=True):
            if len({t.squeeze().stride() for t in tensors}) > 1:
                raise RuntimeError(f"{operation} got tensors in different layouts.")
    indexed = kind in INDEXING and isinstance(args[0], _Remote)  # Indices may be on the CPU.
    operands = _tensors([*(args[:1] + args[2:] if indexed else args), *kwargs.values()])
    if kind in TRANSFERS or not any(isinstance(each, _Remote) for each in operands):
        return
    written = args[0] if operation._schema.is_mutable else None
    if any(
        type(t) in (torch.Tensor, torch.nn.Parameter) and (t.ndim or t is written) for t in operands
    ):
        raise RuntimeError(f"{operation} got tensors on two devices.")


def _compute(operation, args, kwargs):
    target = kwargs.get("device")
    if not _is_pretend(target) and not any(
        isinstance(each, _Remote) for each in _tensors([*args, *kwargs.values()])
    ):
        return operation(*args, **kwargs)
    _refuse_what_a_device_would(operation, args, kwargs)
    cpu_args, cpu_kwargs = _on_the_cpu(args), {name: _on_the_cpu(v) for name, v in kwargs.items()}
    result = operation(*cpu_args, **cpu_kwargs | ({} if target is None else {"device": "cpu"}))

    if operation._schema.is_mutable and isinstance(result, torch.Tensor):
        written = kwargs.get("out", args[0])
        if (written.shape, written.stride()) == (result.shape, result.stride()):
            return written
        return return_and_correct_aliasing(operation, args, kwargs, _Remote(result))
    if target is not None and not _is_pretend(target):
        return result
    inference = args[0].is_inference() if operation.is_view else torch.is_inference_mode_enabled()
    with torch.inference_mode(inference):
        return _mapped(_Remote, result)


class _Operations(TorchDispatchMode):
    """Catches what makes a tensor on the device out of none that is there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """Torch copies Python's lists and numbers straight to a device, past the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, first = kwargs or {}, args[0] if args else None
        if function in (torch.tensor, torch.as_tensor) and _is_pretend(kwargs.get("device")):
            if not isinstance(first, torch.Tensor):
                return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        elif isinstance(first, _Remote) and function is torch.Tensor.new_tensor:
            return first.held.new_tensor(*args[1:], **kwargs).to(first.device)
        elif isinstance(first, _Remote) and function is torch.Tensor.nanquantile:
            # Torch 2.14 uses float64 inside this operation, which is its affair and not ours.
            return first.held.nanquantile(*args[1:], **kwargs).to(first.device)
        elif isinstance(first, _Remote) and function.__name__ in ("__getitem__", "__setitem__"):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(i).long() if isinstance(i, list) else i for i in parts)
            values = [v if torch.is_tensor(v) else first.held.new_tensor(v) for v in args[2:]]
            return function(first, index, *values)
        return function(*args, **kwargs)
