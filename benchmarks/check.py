"""Time and memory of `check` on real models, and how its time grows with the number of nodes.

python benchmarks/check.py [MODEL ...]

Each model is also checked with a fault planted in its middle MatMul, which must be the only node named.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import onnx
from commands import Cost, measured

PLANTED = Path(__file__).parent.parent / "tests" / "planted"
LAYER = "m{n} = MatMul(v{n}, w) a{n} = Add(m{n}, v0) s{n} = Softmax(a{n}) v{next} = Mul(s{n}, v0)"


def check(model: Path, *options: object) -> tuple[list[dict[str, str]], Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        return measured(["check", model, "--json", "--out", Path(scratch, "run"), *options])


def real_model(model: Path, scratch: Path) -> bool:
    rows, cost = check(model)
    print(f"{model.name}: {len(rows)} nodes, {cost}; {dict(Counter(row['verdict'] for row in rows))}")
    if not (products := [row["node"] for row in rows if row["op"] == "MatMul" and row["verdict"] == "pass"]):
        return True
    victim = products[len(products) // 2]
    fault = f"def node(node, _, ys): return [y * np.float32(1.01) for y in ys] if node.name == {victim!r} else ys"
    lines = ["[backends.cpu]", f"env.PYTHONPATH = {json.dumps(str(PLANTED))}"]
    (config := scratch / "epconform.toml").write_text(
        "\n".join([*lines, f"env.EPCONFORM_PLANTED = {json.dumps(fault)}"])
    )
    rows, cost = check(model, "--config", config)
    named = [row["node"] for row in rows if row["verdict"] not in ("pass", "inconclusive")]
    print(f"  planted in {victim}, named {named}: {cost}")
    return named == [victim]


def growth(scratch: Path) -> None:
    earlier = None
    for layers in (125, 500, 2000):
        body = " ".join(LAYER.format(n=n, next=n + 1) for n in range(layers))
        signature = f"(float[16, 16] v0, float[16, 16] w) => (float[16, 16] v{layers})"
        text = f'<ir_version: 8, opset_import: ["" : 13]> chain {signature} {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), scratch / "chain.onnx")
        rows, cost = check(scratch / "chain.onnx")
        added = earlier and (cost.processor - earlier[1]) / (len(rows) - earlier[0])
        print(
            f"chain of {len(rows):>5} nodes: {cost}"
            + (f"; {added * 1000:.2f} ms for each further node" if added else "")
        )
        earlier = len(rows), cost.processor


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        exact = [real_model(Path(model), Path(folder)) for model in sys.argv[1:]]
        growth(Path(folder))
    sys.exit(not all(exact))
