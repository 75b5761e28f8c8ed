"""Cases on disk, as ONNX's backend-test folders."""

import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, numpy_helper

from ..cases.case import Case, Dataset, arrays_in
from ..cases.models import from_model
from ..reference.approx import Approx
from ..reference.dtypes import NAMES
from ..reference.evaluation import Value
from ..reference.graph import Data, Graph, ValueType
from ..reports.errors import BadInput
from ..reports.run import decode
from .jobs import model_of
from .trials import Trial
from .workers.protocol import SessionOptions

FORMAT = 1


class CaseFile(msgspec.Struct, kw_only=True):
    """case.json: what a finding's case records beyond ONNX's layout."""

    format: int = FORMAT
    options: SessionOptions = SessionOptions()
    invalid: bool = False  # the model breaks a rule of the ONNX text on purpose


def complete_model(trial: Trial) -> ModelProto:
    """The trial's model, with a type for the outputs that the reference could not declare."""
    model = model_of([trial])
    if all(output.HasField("type") for output in model.graph.output):
        return model
    model = onnx.shape_inference.infer_shapes(model)
    del model.graph.value_info[:]
    return model


def as_data(value: Value) -> Data:
    """The reference's values, rounded to their type."""
    with np.errstate(all="ignore"):
        arrays = [tensor.value.astype(tensor.dtype) for tensor in arrays_in(value)]
    return arrays[0] if isinstance(value, Approx) else None if value is None else arrays


def save_case(folder: Path, trial: Trial, options: SessionOptions) -> None:
    model = complete_model(trial)
    graph = from_model(model)
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for index, (dataset, expected) in enumerate(zip(trial.case.datasets, trial.expected, strict=True)):
        outputs = zip(graph.outputs, map(as_data, expected), strict=True) if isinstance(expected, list) else ()
        sides = ("input", graph.inputs, dataset.inputs), ("output", graph.outputs, dict(outputs))
        (data_folder := folder / f"test_data_set_{index}").mkdir()
        for side, types, values in sides:
            for at, (name, declared) in enumerate(types.items() if values else ()):
                (data_folder / f"{side}_{at}.pb").write_bytes(_encode(name, values[name], declared))
    recorded = CaseFile(options=options, invalid=not trial.defined)
    (folder / "case.json").write_bytes(msgspec.json.format(msgspec.json.encode(recorded)))


def _encode(name: str, data: Any, declared: ValueType | None) -> bytes:
    if data is None or (declared and "optional" in declared.containers):
        return numpy_helper.from_optional(data, name).SerializeToString()
    convert: Any = numpy_helper.from_list if isinstance(data, list) else numpy_helper.from_array
    return convert(data, name).SerializeToString()


def load_case(folder: Path) -> tuple[Case, SessionOptions]:
    """A stored case, and the options to run it with. Raises BadInput."""
    if not (folder / "model.onnx").is_file():
        raise BadInput(f"{folder} is not a case: " + ("it has no model.onnx" if folder.exists() else "no such folder"))
    recorded = decode(folder / "case.json", CaseFile) if (folder / "case.json").exists() else CaseFile()
    if recorded.format > FORMAT:
        raise BadInput(f"{folder} has format {recorded.format}, but this epconform reads up to {FORMAT}; upgrade it")
    model, graph = load_model(folder / "model.onnx", check=not recorded.invalid)
    datasets = [_dataset(path, graph) for path in _numbered(folder, r"test_data_set_(\d+)")]
    if not datasets:
        raise BadInput(f"{folder} is not a case: it has no test_data_set_0")
    return Case(graph, datasets, model=model), recorded.options


def load_model(path: Path, check: bool = True) -> tuple[ModelProto, Graph]:
    try:
        model = onnx.load(path)
    except DecodeError:
        raise BadInput(f"{path} is truncated, or is not an ONNX model") from None
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BadInput(f"{path} cannot be loaded: {' '.join(str(error).split())[:400]}") from None
    return model, checked_graph(model, str(path), check)


def checked_graph(model: ModelProto, place: str, check: bool = True) -> Graph:
    try:
        if not model.graph.node or not model.opset_import:
            raise ValueError("it has no nodes or no opset")
        if check:
            _check(model)
        return from_model(model)
    except (ValueError, TypeError, onnx.checker.ValidationError) as error:
        raise BadInput(f"{place} is not a valid model: {' '.join(str(error).split())[:400]}") from None


def _check(model: ModelProto) -> None:
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        # Runtimes take deprecated versions and outputs of unknown rank, and real models have both.
        if not re.search("is deprecated|Field 'shape' of 'type' is required", str(error)):
            raise


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = {int(m[1]): path for path in folder.iterdir() if (m := re.fullmatch(pattern, path.name, re.IGNORECASE))}
    return [found[number] for number in sorted(found)]


def _dataset(folder: Path, graph: Graph) -> Dataset:
    inputs = _read_side(folder, "input", graph.inputs)
    if inputs is None and graph.inputs:
        raise BadInput(f"{folder} has no input_0.pb")
    for name, data in (inputs or {}).items():
        check_input(folder, name, data, graph.inputs[name])
    outputs = _read_side(folder, "output", graph.outputs)
    return Dataset(inputs or {}, stored_outputs=[outputs[name] for name in graph.outputs] if outputs else None)


def _read_side(folder: Path, side: str, types: dict[str, Any]) -> dict[str, Data] | None:
    """Files are matched by the names inside them if those fit, and otherwise by their numbers."""
    files = _numbered(folder, rf"{side}_(\d+)\.pb") if folder.is_dir() else []
    if not files:
        return None
    if len(files) != len(types):
        raise BadInput(f"{folder} has {len(files)} {side} files, but the model has {len(types)} {side}s")
    read = [read_proto(file, declared) for file, declared in zip(files, types.values(), strict=True)]
    names = [name for name, _ in read]
    return dict(zip(names if set(names) == set(types) else types, (data for _, data in read), strict=True))


def read_proto(file: Path, declared: ValueType | None) -> tuple[str, Data]:
    kinds: dict[str, Any] = {
        "tensor": (onnx.TensorProto, numpy_helper.to_array),
        "sequence": (onnx.SequenceProto, numpy_helper.to_list),
        "optional": (onnx.OptionalProto, numpy_helper.to_optional),
    }
    message, convert = kinds[declared.containers[0] if declared and declared.containers else "tensor"]
    try:
        proto = message.FromString(file.read_bytes())
        if message is onnx.TensorProto and proto.data_location == proto.EXTERNAL:
            raise BadInput(f"{file} keeps its data in another file; store it inline")
        return proto.name, convert(proto)
    except (OSError, DecodeError, ValueError, TypeError, KeyError):
        raise BadInput(f"{file} is truncated, or is not an ONNX tensor") from None


def check_input(place: Path | str, name: str, data: Data, declared: ValueType) -> None:
    for array in arrays_in(data):
        if array.dtype != declared.dtype:
            found = NAMES.get(array.dtype, array.dtype)
            raise BadInput(f"{place}: input {name!r} has dtype {found}, but the model takes {NAMES[declared.dtype]}")
        wanted = array.shape if declared.shape is None else declared.shape
        if len(wanted) != array.ndim or any(w not in (None, -1, n) for w, n in zip(wanted, array.shape, strict=True)):
            shape = ", ".join("?" if size is None else str(size) for size in wanted)
            raise BadInput(f"{place}: input {name!r} has shape {list(array.shape)}, but the model takes [{shape}]")
