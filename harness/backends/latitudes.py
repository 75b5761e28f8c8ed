"""The latitude that backends' own specifications grant. Each is declared once, with its source."""

from msgspec.structs import asdict

from ...reference.latitude import STRICT, Latitude, ulps
from ...reports.errors import find_name
from . import wgsl
from .backend import Backend

WGSL = Latitude(
    summary="WGSL's accuracy table, either rounding direction, flushed subnormals, no NaN or infinity",
    source="https://www.w3.org/TR/WGSL/#floating-point-evaluation",
    flushes_subnormals=True,
    assumes_finite=True,
    rounds_either_way=True,
    accuracy=wgsl.ACCURACY,
)

HTP = Latitude(
    summary="float32 is computed in float16",
    source="https://onnxruntime.ai/docs/execution-providers/QNN-ExecutionProvider.html (enable_htp_fp16_precision)",
    float32_as_float16=True,
)

NAMED = {"none": STRICT, "wgsl": WGSL, "htp": HTP}


def latitude_of(backend: Backend) -> Latitude:
    declared = backend.latitude or "none"
    if isinstance(declared, str):
        return NAMED[find_name("latitude", declared, NAMED)]
    fields = asdict(declared)
    return Latitude(accuracy={name: ulps(count) for name, count in fields.pop("ulps").items()}, **fields)
