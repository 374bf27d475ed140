"""ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as status

from opfuzz.case import Case
from opfuzz.core.errors import OpfuzzError, Unsupported
from opfuzz.runtime import Runtime
from opfuzz.target import Target, Tensor
from opfuzz.targets.onnxruntime.graph import OPTIONS, Builder, chosen_provider, node, run


def _require_provider(device: str) -> None:
    """One that cannot load is only logged, and would then seem to lack every kernel."""
    model = Builder([node("Relu", np.zeros(1, np.float32))]).model()
    name, settings = chosen_provider()
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=[(name, settings)], enable_fallback=0
        )
    except Exception as error:  # its exceptions have no base class of their own
        raise OpfuzzError(f"onnxruntime cannot load {name} for {device!r}: {error}") from None
    if name not in session.get_providers():
        raise OpfuzzError(
            f"onnxruntime cannot load {name} for {device!r}; check its driver and libraries"
        )


class OnnxRuntime(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        device = target.device or "cpu"
        if device.partition(":")[0] not in self.devices():
            seen = ", ".join(self.devices())
            raise OpfuzzError(f"onnxruntime has no device {device!r}; it sees {seen}")
        OPTIONS.update(device=device, threads=1)
        if not device.startswith("cpu"):
            _require_provider(device)

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__}

    def devices(self) -> list[str]:
        providers = onnxruntime.get_available_providers()
        names = [name.removesuffix("ExecutionProvider").lower() for name in providers]
        return [name for name in names if name != "azure"]  # a remote endpoint, not a device

    def configure(self, case: Case) -> None:
        OPTIONS["threads"] = case.threads

    def evaluated(self, result: Any) -> Any:
        return run(result)

    def call(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> Any:
        try:
            return self.evaluated(function(*tensors, **attrs))
        except status.NotImplemented as error:
            raise Unsupported("ONNX Runtime has no kernel for this dtype") from error
        except status.Fail as error:
            if "fallback to CPU EP has been explicitly disabled" not in str(error):
                raise
            raise Unsupported("the provider has no kernel for this op or dtype") from error
        except status.InvalidGraph as error:
            if "Type Error" not in str(error):
                raise
            raise Unsupported("the ONNX op does not take this dtype") from error
