"""The cases that a search stores, so that a later run can prove that support was lost or gained."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import msgspec
import onnx
from google.protobuf.message import DecodeError
from msgspec.structs import replace
from onnx import numpy_helper

from ...cases.case import Case, Dataset, arrays_in
from ...cases.models import from_model
from ...reports.conditions import Condition, Join, parse
from ...reports.errors import BadInput
from ...reports.records import Rule, Witness
from ...reports.verdicts import Verdict
from ..judging.jobs import model_of
from ..judging.trials import Result

VARIED_PASSES, VARIED_FAILURES, CANDIDATES = 24, 8, 128
SMALL, LARGEST, LARGEST_FILE = 256, 2**18, 2**28  # bytes


class Stored(msgspec.Struct, array_like=True):
    """A case without its expected outputs, which the reference gives anew."""

    ids: list[str]
    cell: tuple[int, str]
    model: bytes
    datasets: list[dict[str, bytes | list[bytes] | None]]
    fixed: list[str]
    passed: bool = False
    lasting: bool = False  # it once reproduced a finding, so every later run keeps it

    @classmethod
    def of(cls, case: Case, model: onnx.ModelProto, ids: list[str]) -> Self:
        datasets = [{name: _encoded(data) for name, data in dataset.inputs.items()} for dataset in case.datasets]
        return cls(ids, case.cell, model.SerializeToString(), datasets, sorted(case.fixed))

    def case(self) -> Case:
        try:
            datasets = [Dataset({name: _decoded(data) for name, data in inputs.items()}) for inputs in self.datasets]
            case = Case(from_model(onnx.ModelProto.FromString(self.model)), datasets, fixed=frozenset(self.fixed))
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise BadInput(f"the stored case {self.ids[0]} is damaged: {error}") from None
        # A model rounds its attributes to float32, but the case is the same.
        vars(case).update(ids=self.ids, cell=self.cell)
        return case


def _encoded(data: Any) -> Any:
    tensors = [numpy_helper.from_array(array).SerializeToString() for array in arrays_in(data)]
    return tensors if isinstance(data, list) else next(iter(tensors), None)


def _decoded(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_decoded, data))
    return None if data is None else numpy_helper.to_array(onnx.TensorProto.FromString(data))


def pack(cases: list[Stored]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(cases)) if cases else b""


def unpack(content: bytes, place: object = "a file of witnesses") -> list[Stored]:
    try:
        stream = zlib.decompressobj()
        plain = stream.decompress(content, LARGEST_FILE)
        if content and not stream.eof:
            raise ValueError(f"it is cut short, or holds more than {LARGEST_FILE >> 20} MiB")
        return msgspec.msgpack.decode(plain, type=list[Stored]) if content else []
    except (zlib.error, ValueError, msgspec.DecodeError) as error:
        raise BadInput(f"{place} is damaged: {error}") from None


class Witnesses:
    """Chooses a pass and a refusal for each cell, cases on both sides of each rule, and some unlike the rest."""

    def __init__(self) -> None:
        self._by_cell: dict[tuple[tuple[int, str], Verdict], tuple[tuple[bool, int], Result]] = {}
        self.lasting: list[Result] = []

    def offer(self, results: Iterable[Result]) -> None:
        """The first good one stays, so those replayed from a baseline do, and a support file changes little."""
        for result in results:
            if (verdict := result.judgement.verdict) is Verdict.PASS or verdict is Verdict.UNSUPPORTED:
                key = result.trial.case.cell, verdict
                best = self._by_cell.get(key)
                if not best or (best[0] > (False, SMALL) and _cost(result) < best[0]):
                    self._by_cell[key] = _cost(result), result

    def choose(
        self, sample: Sequence[Result], rules: Sequence[Rule], failures: Iterable[list[Result]]
    ) -> tuple[list[Witness], bytes]:
        """`sample` has passes and refusals, from probes too. `failures` has the cases of each finding."""
        small = _small(sample)
        passes = [result for result in small if result.verdict is Verdict.PASS]
        chosen = [result for (_, size), result in self._by_cell.values() if size <= LARGEST]
        for rule in rules:
            if rule.condition:
                declined = [result for result in small if result.verdict is rule.verdict]
                chosen += _around(parse(rule.condition), passes, declined)
        for results in failures:
            chosen += _varied(_small(results), VARIED_FAILURES)
        lasting = {result.id: result for result in self.lasting if result.verdict is Verdict.PASS}
        unique = {result.id: result for result in (*chosen, *_varied(passes, VARIED_PASSES))} | lasting
        listed = [Witness(key, result.verdict, *result.case.cell) for key, result in sorted(unique.items())]
        return listed, pack([_stored(unique[witness.id], witness.id in lasting) for witness in listed])


def _stored(result: Result, lasting: bool) -> Stored:
    trial = result.trial.only(result.index)
    stored = Stored.of(trial.case, model_of([trial]), [result.id])
    return replace(stored, cell=result.case.cell, passed=result.verdict is Verdict.PASS, lasting=lasting)


def _cost(result: Result) -> tuple[bool, int]:
    """An empty tensor proves little, and a large one takes room."""
    data = result.case.datasets[result.index].inputs | result.case.graph.constants
    return result.trial.empty, max(SMALL, sum(array.nbytes for value in data.values() for array in arrays_in(value)))


def _small(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if _cost(result)[1] <= 4 * SMALL]


def _around(condition: Condition, passes: list[Result], declined: list[Result]) -> Iterator[Result]:
    """A refusal inside the rule, and for each term a pass that breaks it alone."""
    yield from next(([result] for result in declined if condition.holds(result.features)), [])
    terms = condition.parts if isinstance(condition, Join) and condition.word == "and" else (condition,)
    outside: dict[int, Result] = {}
    for result in passes:
        if len(broken := [at for at, term in enumerate(terms) if not term.holds(result.features)]) == 1:
            outside.setdefault(broken[0], result)
        if len(outside) == len(terms):
            break
    yield from outside.values()


def _varied(results: list[Result], most: int) -> Iterator[Result]:
    """In turn, the case with the most values of features that none before it had."""
    unseen = {
        result: {(name, min(value, 5) if isinstance(value, int) else value) for name, value in result.features.items()}
        for result in results[:CANDIDATES]
    }
    for _ in range(min(most, len(unseen))):
        best = max(unseen, key=lambda result: len(unseen[result]))
        if not (values := unseen.pop(best)):
            return
        yield best
        for others in unseen.values():
            others -= values
