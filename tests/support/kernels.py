"""Counts the operators that would each launch a kernel on a GPU, or wait for it."""

from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names[operator.overloadpacket.__name__] += 1
        return operator(*args, **kwargs or {})
