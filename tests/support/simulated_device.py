"""A device named "sim", which computes on the CPU but is as strict as a GPU.

Under both sets of rules, tensors on two devices do not mix, the device has its own random
generator, and each line that makes the CPU wait for the device is counted.

- "cuda": a label or token that is out of range is an assert, after which every call fails.
- "mps": there is no float64, and a non-blocking copy reads zeros if its source was freed first.

torch cannot remove a device again, so `install` belongs in a process of its own.
"""

import os
import sys
import weakref
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

IS_SUPPORTED = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
COPIES = {"copy_", "_to_copy"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
ASSERTING = {"nll_loss_forward", "nll_loss2d_forward", "embedding", "binary_cross_entropy"}
# The CPU needs the result of these, or at least its size, before it can go on.
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2"}
ASSERT_MESSAGE = "CUDA error: device-side assert triggered"
NOT_CALLERS = (f"{Path(torch.__file__).parent}{os.sep}", __file__)

state = SimpleNamespace(rules=None, has_asserted=False, copies=[], waits=Counter())
generator = torch.Generator()


class DeviceTensor(torch.Tensor):
    """A tensor that reports the simulated device, and keeps its values in a CPU tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, stored):
        if state.rules == "mps" and stored.dtype == torch.float64:
            raise TypeError("MPS does not support float64")
        layout = stored.shape, stored.stride(), stored.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=stored.dtype, device="sim:0")
        tensor.stored = stored
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, *args, **(kwargs or {}))

    # torch gives real devices the following methods, but not a subclass.

    def tolist(self):
        return self.cpu().tolist()

    def __format__(self, spec):
        return format(self.cpu().detach(), spec)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__ = self.__dict__ | copy.__dict__  # This keeps the mark of a Parameter.
        return memo.setdefault(id(self), copy)


def is_on_cpu(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor)


def count_wait():
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith(NOT_CALLERS):
        frame = frame.f_back
    state.waits[frame.f_code.co_filename, frame.f_lineno] += 1


def waits_for_device(name, args, kwargs):
    if name == "_to_copy":
        return kwargs.get("device") == torch.device("cpu")
    if name == "copy_":
        is_blocking = not any(args[2:])
        return is_on_cpu(args[0]) or (is_on_cpu(args[1]) and is_blocking)
    if name in INDEXING:
        indices = [each for each in args[1] if each is not None]
        return any(each.dtype == torch.bool or is_on_cpu(each) for each in indices)
    return name in WAITING


def require_one_device(name, args, kwargs):
    """Only copies, indices and single numbers may come from the CPU."""
    operands = tree_leaves((args[:1], args[2:]) if name in INDEXING else (args, kwargs))
    from_cpu = [each for each in operands if is_on_cpu(each) and (each.dim() or name == "stack")]
    if from_cpu and name not in COPIES:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


def with_device_generator(operator, *args, **kwargs):
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        result = operator(*args, **kwargs)
        generator.set_state(torch.get_rng_state())
    return result


def compute(operator, /, *args, **kwargs):
    """Runs one of torch's operators on the stored values, under the device's rules."""
    name = operator.overloadpacket.__name__
    if state.has_asserted:
        raise RuntimeError(ASSERT_MESSAGE)
    while state.copies:
        source, target = state.copies.pop()
        if source() is None:
            target.zero_()
    require_one_device(name, args, kwargs)
    if waits := waits_for_device(name, args, kwargs):
        count_wait()

    stored, options = tree_map_only(DeviceTensor, lambda each: each.stored, (args, kwargs))
    if "device" in options:
        options |= {"device": "cpu", "pin_memory": None}
    try:
        if torch.Tag.nondeterministic_seeded in operator.tags:
            result = with_device_generator(operator, *stored, **options)
        else:
            result = operator(*stored, **options)
    except (IndexError, RuntimeError) as error:
        if state.rules == "cuda" and name in ASSERTING:
            state.has_asserted = True
            raise RuntimeError(ASSERT_MESSAGE) from error
        raise
    if name == "copy_":
        return args[0]
    if name == "_to_copy" and waits:
        return result
    on_device = tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(operator, args, kwargs, on_device)


def racing_to(tensor, *args, **kwargs):
    """`Tensor.to`, but a non-blocking copy is finished only by the device's next operation."""
    moved = torch._C.TensorBase.to(tensor, *args, **kwargs)
    if kwargs.get("non_blocking") and is_on_cpu(tensor) and not is_on_cpu(moved):
        state.copies.append((weakref.ref(tensor), moved.stored))
    return moved


def install(rules):
    """Registers the device with torch, and puts every Trainer of this process on it."""
    from lightning_fabric.utilities import apply_func
    from pytorch_lightning.accelerators import CPUAccelerator
    from pytorch_lightning.loops import utilities
    from pytorch_lightning.strategies import SingleDeviceStrategy
    from pytorch_lightning.trainer.connectors.accelerator_connector import _AcceleratorConnector

    state.rules, aten = rules, torch.ops.aten
    module = backend_registration._DummyBackendModule()  # This becomes `torch.sim`.
    module.manual_seed_all = generator.manual_seed
    module.get_rng_state = lambda device=None: generator.get_state()
    module.set_rng_state = lambda saved, device=None: generator.set_state(saved)
    module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    backend_registration._setup_privateuseone_for_python_backend("sim", module)
    torch.autograd.set_multithreading_enabled(False)

    # torch looks these operators up by device, without asking the subclass.
    kernels = {
        "empty.memory_format": lambda *a, **k: compute(aten.empty.memory_format, *a, **k),
        "empty_strided": lambda *a, **k: compute(aten.empty_strided.default, *a, **k),
        "convolution_overrideable": lambda *a: compute(aten.convolution.default, *a),
        "_copy_from": lambda source, to, *a: compute(aten.copy_.default, to, source, *a),
    }
    state.library = torch.library.Library("aten", "IMPL")  # The kernels last as long as this does.
    for name, kernel in kernels.items():
        state.library.impl(name, kernel, "PrivateUse1")

    _AcceleratorConnector._choose_auto_accelerator = staticmethod(lambda: "cpu")
    _AcceleratorConnector._choose_strategy = lambda _: SingleDeviceStrategy("sim:0")
    CPUAccelerator.setup_device = lambda *_: None
    # A subclass cannot be used in inference mode, so Lightning is to use `no_grad`, as for XLA.
    utilities.XLAAccelerator = CPUAccelerator
    if rules == "mps":
        torch.Tensor.to = racing_to
        apply_func._BLOCKING_DEVICE_TYPES += ("sim",)  # Lightning lists "mps" there.
