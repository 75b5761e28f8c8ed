"""Plants a fault behind a real provider, in a worker whose PYTHONPATH has this folder.

EPCONFORM_PLANTED holds Python source that may define:

- load(model, create): returns a session; `create(model)` makes the real one.
- run(session, feed, run): returns the outputs; `run(feed)` gives the real ones.
- node(node, inputs, outputs): returns that node's outputs, for each node whose outputs the model returns.
- declines(node, types): whether the provider has no kernel for it; `types` maps names to (dtype, shape).
"""

import os
import sys


def plant(source):
    import numpy as np
    import onnx
    import onnxruntime as ort
    from onnx import helper, numpy_helper

    def attributes(node):
        return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}

    hooks = {"np": np, "onnx": onnx, "os": os, "sys": sys, "attributes": attributes}
    exec(source, hooks)
    real = ort.InferenceSession

    class Planted:
        def __init__(self, content, *arguments, **named):
            model = self.model = onnx.load_from_string(content)
            self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
            self.runs = 0
            types = {name: (array.dtype.name, array.shape) for name, array in self.constants.items()}
            for value in model.graph.input:
                if (tensor := value.type.tensor_type).elem_type:
                    shape = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
                    types[value.name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape
            for node in model.graph.node if "declines" in hooks else ():
                if hooks["declines"](node, types):
                    raise RuntimeError(f"NOT_IMPLEMENTED : Could not find an implementation for '{node.name}'")
            load = hooks.get("load", lambda model, create: create(model))
            self.session = load(model, lambda model: real(model.SerializeToString(), *arguments, **named))

        def __getattr__(self, name):
            return getattr(self.session, name)

        def run(self, names, feed):
            run = hooks.get("run", lambda session, feed, run: run(feed))
            outputs = run(self, feed, lambda feed: self.session.run(names, feed))
            self.runs += 1
            if "node" not in hooks:
                return outputs
            returned = [value.name for value in self.model.graph.output]
            values = self.constants | feed | dict(zip(returned, outputs, strict=True))
            for node in self.model.graph.node:
                results = [name for name in node.output if name]
                if set(results) <= set(returned):
                    with np.errstate(all="ignore"):
                        changed = hooks["node"](node, [values.get(n) for n in node.input], [values[n] for n in results])
                    values.update(zip(results, changed, strict=True))
            return [np.asarray(values[n]) if isinstance(values[n], np.generic) else values[n] for n in returned]

    ort.InferenceSession = Planted


if planted := os.environ.get("EPCONFORM_PLANTED"):
    plant(planted)
