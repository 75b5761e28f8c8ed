"""Matrix products."""

from .approx import Approx
from .evaluation import operator


@operator("MatMul")
def matmul(a: Approx, b: Approx) -> Approx:
    return a @ b
