"""Users' targets, and the files that define them."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from opfuzz.errors import OpfuzzError, unknown_name
from opfuzz.target import Target
from opfuzz.targets import built_in_targets
from opfuzz.targets.tflite import interpreters_for

_registered: dict[tuple[str | None, str], Target] = {}
_loaded: set[str] = set()
_loading: list[str] = []


class KernelFileError(OpfuzzError):
    """A user's file is missing, or failed to import."""


def register(target: Target) -> Target:
    """Make a target known. Call it while its file is imported, so that workers find it too."""
    source = target.source or inspect.stack(0)[1].filename
    target = replace(target, source=_canonical(source))
    _registered[target.source, target.name] = target
    return target


def registered_targets() -> list[Target]:
    return list(_registered.values())


def is_loading() -> bool:
    return bool(_loading)


def is_model_file(path: str) -> bool:
    return Path(path).suffix.lower() == ".tflite"


def load_file(path: str) -> list[Target]:
    """Import a user's file once, and return the targets that it defines or imports.

    For a model, they are the interpreters, with that model as their only op.
    """
    if is_model_file(path):
        return interpreters_for(str(Path(path).absolute()))
    source = _canonical(path)
    if not Path(source).is_file():
        raise KernelFileError(f"the kernel file {path} does not exist")
    if source not in _loaded and not any(origin == source for origin, _ in _registered):
        before = set(_registered)
        _loading.append(source)
        try:
            _import(Path(source))
        except OpfuzzError as error:
            raise KernelFileError(f"{path}: {error}") from None
        except (Exception, SystemExit) as error:
            raise KernelFileError(f"{path} failed to import:\n{_own_traceback(error)}") from None
        finally:
            _loading.pop()
        _loaded.add(source)
        # A kernel from a module that this file imports is found again by importing this file.
        for key in [key for key in _registered if key not in before and key[0] != source]:
            _registered.setdefault((source, key[1]), replace(_registered[key], source=source))
    return [target for (origin, _), target in _registered.items() if origin == source]


def find_target(label: str, files: Iterable[str] = ()) -> Target:
    """The target that "name" or "name:device" means, among built-in ones and those of `files`."""
    name, _, device = label.partition(":")
    known = {target.name: target for target in _registered.values()} | built_in_targets()
    for path in files:
        known |= {target.name: target for target in load_file(path)}
    if name not in known:
        raise unknown_name("target", name, known)
    if not device or (device == "cpu" and known[name].device is None):
        return known[name]
    return known[name].on(device)


def _canonical(path: str) -> str:
    return str(Path(path).resolve())


def package_root(path: Path) -> tuple[Path, str]:
    """The folder from which a file is imported, and its module's name from there."""
    root, module = path.parent, path.stem
    while (root / "__init__.py").is_file():
        root, module = root.parent, f"{root.name}.{module}"
    return root, module.removesuffix(".__init__")


def _import(path: Path) -> None:
    """Import as Python would, so that relative imports, pickling and kernel caches work."""
    root, dotted = package_root(path)
    if str(root) not in sys.path:
        sys.path.append(str(root))
    if root != path.parent:
        importlib.import_module(dotted)
        return
    name = path.stem.replace(".", "_")
    while (taken := _origin(name)) is not None and taken != str(path):
        name += "_"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _origin(name: str) -> str | None:
    """The file that `import name` would load; None if there is no such module."""
    if name in sys.modules:
        return _canonical(getattr(sys.modules[name], "__file__", None) or "")
    spec = importlib.util.find_spec(name)
    return _canonical(spec.origin or "") if spec else None


def _own_traceback(error: BaseException) -> str:
    """The traceback from the user's first frame on."""
    frames = error.__traceback__
    while frames and (
        (file := frames.tb_frame.f_code.co_filename) == __file__ or "importlib" in file
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
