"""Telling a runtime's error lines from the rest of stderr."""

import re

_ERROR = re.compile(
    r"""
      (?i:\b(error|fatal|panicked)\b) (?![\s:=]*[-+]?\d*(\.\d|\de-))  # but not "max error 1e-7"
    | [A-Z]_ERROR_[A-Z] | \bcudaError[A-Z]
    | ^\[?[EF]\d{3,4}[ ] | :[ ][EF][ ]\S+:\d+\] | \[[EF]:onnxruntime     # log levels
    | terminate[ ]called | double[ ]free | corrupted[ ] | invalid[ ]pointer
    """,
    re.VERBOSE,
)
_HARMLESS = re.compile(
    r"""
      ^\s | (?i:warning)                          # Python's warnings and the source they quote
    | ^\[?[IW]\d{3,4}[ ] | :[ ][IW][ ]\S+:\d+\]   # log levels
    # TensorFlow logs its choice of another kernel at the error level, though nothing has failed.
    | \][ ]oneDNN[ ]supports[ ]DT_\w+[ ]only[ ]on[ ].*[ ]Falling[ ]back[ ]to[ ]the[ ]default[ ]Eigen
    """,
    re.VERBOSE,
)


def error_lines(stderr: str) -> list[str]:
    return [
        line[:400]
        for line in stderr.splitlines()
        if _ERROR.search(line) and not _HARMLESS.search(line)
    ]
