"""The built-in backends."""

from msgspec.structs import replace

from .backend import CPU, Backend

_WEBGPU = Backend(
    name="webgpu",
    provider="WebGpuExecutionProvider",
    package="onnxruntime-ep-webgpu",
    plugin="onnxruntime_ep_webgpu",
    latitude="wgsl",
    emulation="software adapter",
    remedy="it needs a GPU driver or, on Linux, micromamba or conda on PATH to install Mesa's lavapipe",
)

# Providers that only some builds of onnxruntime have: name, provider, and the package that has it, if any.
_OF_OTHER_BUILDS = [
    ("cuda", "CUDA", "onnxruntime-gpu"),
    ("tensorrt", "Tensorrt", "onnxruntime-gpu"),
    ("dml", "Dml", "onnxruntime-directml"),
    ("coreml", "CoreML", None),
    ("xnnpack", "Xnnpack", None),
    ("dnnl", "Dnnl", None),
    ("migraphx", "MIGraphX", None),
]

BUILT_IN = {
    backend.name: backend
    for backend in (
        Backend(name="cpu", provider=CPU, package="onnxruntime"),
        _WEBGPU,
        replace(_WEBGPU, name="webgpu-nchw", options={"preferredLayout": "NCHW"}),
        Backend(
            name="qnn-htp",
            provider="QNNExecutionProvider",
            package="onnxruntime-qnn",
            plugin="onnxruntime_qnn",
            plugin_options={"backend_path": "get_qnn_htp_path"},
            # Without a SoC the simulator has no float arithmetic.
            options={"offload_graph_io_quantization": "0", "soc_model": "69"},
            latitude="htp",
            emulation="simulator",
            remedy="it needs a Snapdragon, or x86-64 Linux for the simulator",
        ),
        Backend(
            name="openvino",
            provider="OpenVINOExecutionProvider",
            package="onnxruntime-openvino",
            options={"device_type": "CPU"},
            remedy="it needs x86-64 Linux or Windows",
        ),
        *(
            Backend(
                name=name,
                provider=f"{provider}ExecutionProvider",
                package=package,
                remedy=f"it needs its device and {package or 'a build of onnxruntime that has it'}; see --python",
            )
            for name, provider, package in _OF_OTHER_BUILDS
        ),
    )
}


def of_provider(provider: str) -> Backend:
    return Backend(name=provider.removesuffix("ExecutionProvider").lower(), provider=provider)
