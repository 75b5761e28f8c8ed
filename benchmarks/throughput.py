"""Cases a second on `cpu`, against a plain Hypothesis loop, in one run on one core.

python benchmarks/throughput.py [OP ...]
"""

import os

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}

import statistics
import sys

import numpy as np
import onnxruntime
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from measuring import Rate, cpu_seconds, pin_to_one_core, search_rate
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

OPS = ("Add", "MatMul", "Relu", "Transpose", "ReduceSum")
PLAIN_EXAMPLES, CASES, REPEATS = 300, 8000, 3


@st.composite
def plain_inputs(draw: st.DrawFn, op: str) -> list[np.ndarray]:
    shape = draw(arrays.array_shapes(min_dims=2, max_dims=3, max_side=5))
    shapes = {"Add": [shape, shape], "MatMul": [shape, (shape[-1], draw(st.integers(1, 5)))]}.get(op, [shape])
    elements = st.floats(-100, 100, width=32)
    return [draw(arrays.arrays(np.float32, each, elements=elements, fill=st.nothing())) for each in shapes]


def plain_rate(op: str) -> float:
    """Hypothesis draws each element, onnx.reference judges, and each example gets an InferenceSession."""
    options, agreed = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = 1

    @settings(max_examples=PLAIN_EXAMPLES, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(plain_inputs(op))
    def example(inputs: list[np.ndarray]) -> None:
        feed = {f"x{at}": array for at, array in enumerate(inputs)}
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, a.shape) for name, a in feed.items()]
        output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph([helper.make_node(op, list(feed), ["y"])], "plain", declared, [output])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=7)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        actual, expected = session.run(None, feed)[0], ReferenceEvaluator(model).run(None, feed)[0]
        agreed.append(np.allclose(actual, expected, rtol=1e-3, atol=1e-2))

    start = cpu_seconds()
    example()
    return len(agreed) / (cpu_seconds() - start)


def main(ops: list[str]) -> None:
    pin_to_one_core()
    print(f"{'':<12}{'plain/s':>9}{'cases/s':>9}{'ratio':>7}{'graphs/s':>10}{'ratio':>7}")
    ratios = []
    for op in ops:
        rounds = [(plain_rate(op), search_rate(op, "cpu", CASES, seed)) for seed in range(REPEATS)]
        plain = statistics.median(rate for rate, _ in rounds)
        ours = Rate(*map(statistics.median, zip(*(rate for _, rate in rounds), strict=True)))
        ratios.append((ours.cases / plain, ours.graphs / plain))
        print(f"{op:<12}{plain:9.0f}{ours.cases:9.0f}{ratios[-1][0]:7.1f}{ours.graphs:10.0f}{ratios[-1][1]:7.1f}")
    cases, graphs = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"geometric mean: {cases:.1f}x the cases a second, {graphs:.1f}x the graphs")


if __name__ == "__main__":
    main(sys.argv[1:] or list(OPS))
