"""Sets the probe up. It costs a process nothing more unless that process imports tinygrad."""

import faulthandler
import os
import signal
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


class TinygradFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "tinygrad":
            return None
        # Not only PathFinder: an editable install brings a finder of its own.
        others = (finder for finder in sys.meta_path if not isinstance(finder, TinygradFinder))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec and spec.loader:
            run_module = spec.loader.exec_module

            def run_then_attach(module: ModuleType) -> None:
                run_module(module)
                for feature in ("progress", "search"):
                    import_module(f"{__package__}.{feature}").attach()

            spec.loader.exec_module = run_then_attach  # type: ignore[method-assign]
        return spec


def install() -> None:
    if folder := os.environ.get("HCQFUZZ_FOLDER"):
        stacks = os.open(os.path.join(folder, "stacks.txt"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        faulthandler.register(signal.SIGURG, stacks)
    sys.meta_path.insert(0, TinygradFinder())
