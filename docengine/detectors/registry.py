"""Import the modules that register the component types of a detector config.

The built-in modules are discovered by parsing `models/`, and imported only when a config names one of their
classes, because some of them import `transformers`, which takes seconds.
"""

import ast
import functools
import importlib
from collections.abc import Iterable
from pathlib import Path

from mmengine.utils import import_modules_from_strings

from docengine.detectors import compat

_MODELS_PACKAGE = "docengine.detectors.models"
_MODELS_DIRECTORY = Path(__file__).parent / "models"

_MOVED_MODULES = {
    f"docengine.detectors.{old_name}": f"{_MODELS_PACKAGE}.{new_name}"
    for old_name, new_name in {
        "dense.model": "dense.model",
        "pretrained.detector": "huggingface.detector",
        "pretrained.layoutlmv3": "huggingface.layoutlmv3",
        "queries.dino": "dino.model",
        "soft_rtmdet": "rtmdet",
        "swindocseg.backbone": "swindocseg.backbone",
        "swindocseg.head": "swindocseg.head",
        "swindocseg.model": "swindocseg.model",
    }.items()
}
"""The module paths of docengine 0.2.0, which `custom_imports` may contain in a config or a `model.json`."""
_MOVED_OPTIMIZER_MODULE = "docengine.detectors.muon"
"""Also from 0.2.0. It needs no replacement, since training registers its optimizers."""


def import_component_class(type_name: object) -> type | None:
    """Return the class that is registered with MMDetection as `type_name`, importing it if it is built in."""
    if not isinstance(type_name, str):
        return None
    from mmdet.registry import MODELS

    class_name = type_name.removeprefix("mmdet.")
    if module_name := _index_builtin_components().get(class_name):
        compat.register_mmdet()
        with compat.suppress_output():
            importlib.import_module(module_name)
    return MODELS.module_dict.get(class_name)


def import_custom_modules(imports: str | Iterable[str], allow_failed_imports: bool = False) -> None:
    """Import the modules in a config's `custom_imports`, whose keys are this function's parameters."""
    names = [imports] if isinstance(imports, str) else imports
    module_names = [_MOVED_MODULES.get(name, name) for name in names if name != _MOVED_OPTIMIZER_MODULE]
    import_modules_from_strings(module_names, allow_failed_imports)


@functools.cache
def _index_builtin_components() -> dict[str, str]:
    """Map the name of each class in `models/` that has a `register_module` decorator to its module."""
    index = {}
    for path in _MODELS_DIRECTORY.rglob("*.py"):
        source = path.read_bytes()
        if b"register_module" not in source:
            continue
        module_name = ".".join([_MODELS_PACKAGE, *path.relative_to(_MODELS_DIRECTORY).with_suffix("").parts])
        for node in ast.parse(source).body:
            if isinstance(node, ast.ClassDef) and any(
                ast.unparse(decorator).endswith(".register_module()") for decorator in node.decorator_list
            ):
                index[node.name] = module_name
    return index
