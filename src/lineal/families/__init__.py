"""The models, by the names that users call them."""

import importlib
import pkgutil
from typing import Any

MODELS: dict[str, Any] = {}
for _found in pkgutil.iter_modules(__path__):
    _module = importlib.import_module(f"{__name__}.{_found.name}")
    MODELS |= {name: getattr(_module, name) for name in _module.__all__}
