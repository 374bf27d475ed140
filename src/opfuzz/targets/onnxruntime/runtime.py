"""ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as status

from opfuzz.case import Case
from opfuzz.errors import OpfuzzError, Unsupported
from opfuzz.runtime import Runtime
from opfuzz.target import Target, Tensor
from opfuzz.targets.onnxruntime.node import OPTIONS


class OnnxRuntime(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        device = target.device or "cpu"
        if device.partition(":")[0] not in self.devices():
            seen = ", ".join(self.devices())
            raise OpfuzzError(f"onnxruntime has no device {device!r}; it sees {seen}")
        OPTIONS.update(device=device, threads=1)

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__}

    def devices(self) -> list[str]:
        providers = onnxruntime.get_available_providers()
        names = [name.removesuffix("ExecutionProvider").lower() for name in providers]
        return [name for name in names if name != "azure"]  # a remote endpoint, not a device

    def configure(self, case: Case) -> None:
        OPTIONS["threads"] = case.threads

    def call(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> Any:
        try:
            return function(*tensors, **attrs)
        except status.NotImplemented as error:
            raise Unsupported("ONNX Runtime has no kernel for this dtype") from error
        except status.InvalidGraph as error:
            if "Type Error" not in str(error):
                raise
            raise Unsupported("the ONNX op does not take this dtype") from error
