"""Prints the machine's float32 matrix-multiply peak in FLOP/s, by the fastest of torch's libraries."""

import timeit

import torch

from evalrun.engines.torch import matmul

SIZE = 2048

matrix = torch.rand(SIZE, SIZE)
built = {matmul.mkl: torch.backends.mkl, matmul.onednn: torch.backends.mkldnn}
libraries = [matmul.default, *(library for library, backend in built.items() if backend.is_available())]
products = [library(matrix, None) for library in libraries]
seconds = min(min(timeit.repeat(lambda each=each: each(matrix), number=1, repeat=8)) for each in products)
print(2 * SIZE**3 / seconds)
