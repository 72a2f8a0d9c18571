"""Writes down what a process asks of tinygrad's public API, as JSON lines. `programs/recorded` reads them.

It keeps the shapes, types and devices of tensors, and never their contents. A read is written down before it
runs any kernel, so the record outlives a crash. Whatever cannot be written down is left out, and the call goes ahead.
"""

import functools
import inspect
import json
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from . import adapter

MOST_LINES = 50_000
ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
OPERATORS = {f"__{side}{name}__" for name in ARITHMETIC.split() for side in ("", "r", "i")}
OPERATORS |= {f"__{name}__" for name in ("neg", "invert", "lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem")}
READS = ("realize", "numpy", "tolist", "item", "data")
FLOAT_NAMES = ("float32", "float16", "bfloat16", "float64", "fp8e4m3", "fp8e5m2")
TYPE_NAMES = (*FLOAT_NAMES, "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
OPTIMIZERS = ("SGD", "Adam", "AdamW", "LAMB")
Hook = Callable[..., Any]  # gets the original function, then its arguments


class Nesting(threading.local):
    calls: tuple[str, ...] = ()  # those that are under way, the outermost first


def hook(owner: Any, name: str, replacement: Hook) -> None:
    found = inspect.getattr_static(owner, name)
    original = getattr(found, "__func__", found)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, type(found)(wrapper) if isinstance(found, staticmethod | classmethod) else wrapper)


class Recorder:
    def __init__(self, folder: str) -> None:
        self.folder, self.tinygrad, self.nesting = folder, import_module("tinygrad"), Nesting()
        self.tensors: dict[int, tuple[Any, str]] = {}  # by id: a weak reference and a name
        self.jits: dict[int, tuple[Any, int]] = {}  # by id: a weak reference and a number
        self.inner_calls: set[object] = set()
        self.lines, self.making_optimizer = 0, False
        dtypes, names = self.tinygrad.dtypes, ("weakint", "weakfloat", *TYPE_NAMES)
        self.types = {getattr(dtypes, name): name for name in names if hasattr(dtypes, name)}

    def write(self, entry: str, **fields: Any) -> None:
        self.lines += 1
        if self.lines <= MOST_LINES or entry == "error":
            with suppress(OSError), open(os.path.join(self.folder, f"{os.getpid()}.jsonl"), "a") as file:
                file.write(json.dumps({"entry": entry, **fields}) + "\n")

    def device_numbers(self, device: Any) -> list[int]:
        parts = [name.upper().partition(":") for name in ([device] if isinstance(device, str) else device)]
        if any(kind != self.tinygrad.Device.DEFAULT for kind, _, _ in parts):
            raise ValueError("it is on another kind of device")
        return [int(number or 0) for _, _, number in parts]

    def type_of(self, tensor: Any) -> list[Any]:
        if not all(isinstance(size, int) for size in tensor.shape):
            raise ValueError("its shape is symbolic")
        devices = self.device_numbers(tensor.device) if tensor.device else [0]
        return [tensor.shape, self.types[tensor.dtype], devices, adapter.shard_axis(tensor)]

    def is_named(self, tensor: Any) -> bool:
        return id(tensor) in self.tensors and self.tensors[id(tensor)][0]() is tensor

    def name(self, tensor: Any) -> str:
        if not self.is_named(tensor):
            self.write("tensor", name=(name := f"t{self.lines}"), type=self.type_of(tensor))
            self.tensors[id(tensor)] = weakref.ref(tensor), name
        return self.tensors[id(tensor)][1]

    def encode(self, value: Any) -> Any:
        """Writes a value in the form that `programs.form.decode` reads."""
        if isinstance(value, self.tinygrad.Tensor):
            return {"name": self.name(value)}
        if isinstance(value, tuple | list):
            items = [self.encode(item) for item in value]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, slice):
            return {"slice": self.encode([value.start, value.stop, value.step])}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        return {"ellipsis": None} if value is ... else self.types[value]

    def tensors_in(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | list | dict):
            items = value.values() if isinstance(value, dict) else value
            return [tensor for item in items for tensor in self.tensors_in(item)]
        return [value] if isinstance(value, self.tinygrad.Tensor) else []

    def arguments(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments as they were given, except that a type is a keyword and loose sizes are one tuple."""
        parameters, given, named = list(inspect.signature(function).parameters.values()), list(args), dict(kwargs)
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        if "dtype" in names[: len(given)]:
            place = names.index("dtype")
            given, named = given[:place], named | dict(zip(names[place:], given[place:], strict=False))
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            start = next((place for place, item in enumerate(given) if type(item) is int), len(given))
            if given[start:] and all(type(item) is int for item in given[start:]):
                given[start:] = [tuple(given[start:])]
        left = [each.default for each in parameters[len(args) :] if type(each.default) is int and not named]

        def encoded(key: str, value: Any) -> Any:
            if key in ("device", "devices") and value is not None:
                return {"devices": self.device_numbers(value)}
            is_name = key == "dtype" and isinstance(value, str)
            return self.encode(getattr(self.tinygrad.dtypes, value) if is_name else value)

        keyed = zip(names + [""] * len(given), given, strict=False)
        return {
            "args": [encoded(key, item) for key, item in keyed if not isinstance(item, type)],  # a method's class
            "kwargs": {key: encoded(key, item) for key, item in named.items() if key != "dtype" or item is not None},
            "defaults": left,
        }

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        outer = self.nesting.calls
        self.nesting.calls = (*outer, name)
        try:
            yield
        except Exception as error:
            if not outer:
                self.note_error(error)
            raise
        finally:
            self.nesting.calls = outer

    def note_error(self, error: BaseException) -> None:
        with suppress(Exception):
            frames = [(at.f_code.co_filename, at.f_code.co_name) for at, _ in traceback.walk_tb(error.__traceback__)]
            self.write("error", error=type(error).__name__, message=str(error)[:2000], frames=frames)

    def method(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.nesting.calls:
            inner = original(*args, **kwargs)
            with suppress(Exception):
                self.note_inner(name, original, args, kwargs, inner)
            return inner
        fields = None
        with suppress(Exception):
            if name in READS:
                self.note_read(args)
            elif name != "__init__":
                fields = self.arguments(original, args, kwargs)
        try:
            with self.inside(name):
                result = original(*args, **kwargs)
        except Exception:
            if fields:
                self.write("call", op=name, **fields, results=[], many=False, raised=True)
            raise
        with suppress(Exception):
            self.note_call(name, fields, args, result)
        return result

    def note_read(self, value: Any) -> None:
        self.write("read", names=[self.name(tensor) for tensor in self.tensors_in(value)])

    def note_call(self, name: str, fields: dict[str, Any] | None, args: tuple[Any, ...], result: Any) -> None:
        if name == "replace" or (name.endswith("_") and name not in OPERATORS):  # it is another tensor from now on
            self.tensors.pop(id(args[0]), None)
        elif name == "backward" and fields:
            for reference, target in list(self.tensors.values()):
                if (grad := getattr(reference(), "grad", None)) is not None and not self.is_named(grad):
                    call = fields | {"args": [fields["args"][0], {"name": target}]}
                    self.write("call", op="gradient", **call, results=[self.name(grad)], many=True)
        elif fields:
            results = [None if self.is_named(tensor) else self.name(tensor) for tensor in self.tensors_in(result)]
            self.write("call", op=name, **fields, results=results, many=isinstance(result, tuple | list))

    def note_inner(self, name: str, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """What an operation is made of, on floats. A small error in one part can drown in the whole."""
        if isinstance(result, self.tinygrad.Tensor) and self.types[result.dtype] in FLOAT_NAMES:
            tensors = self.tensors_in(args)
            key = (self.nesting.calls[0], name, result.dtype, *(tensor.dtype for tensor in tensors))
            if key not in self.inner_calls and self.nesting.calls[0] not in ("TinyJit", *READS):
                self.inner_calls.add(key)
                if not any(result is tensor for tensor in tensors):
                    known = dict(self.tensors)  # what it names here may be the outer call's result
                    try:
                        fields = self.arguments(original, args, kwargs)
                        self.write("inner", op=name, **fields, results=[self.name(result)], many=False)
                    finally:
                        self.tensors = known

    def embedding(self, original: Any, layer: Any, ids: Any) -> Any:
        """The other layers are made of public calls, and are recorded as those."""
        return self.method("nn.Embedding", lambda ids, weight: original(layer, ids), ids, layer.weight)

    def jit_call(self, original: Any, jit: Any, *args: Any, **kwargs: Any) -> Any:
        """A JIT's first call runs the function, whose calls are recorded. Later ones would only repeat them."""
        if self.nesting.calls or (id(jit) in self.jits and self.jits[id(jit)][0]() is jit):
            with self.inside("TinyJit"):
                return original(jit, *args, **kwargs)
        with suppress(Exception):
            self.jits[id(jit)] = weakref.ref(jit), (number := self.lines)
            self.write("jit", number=number, inputs=[self.name(each) for each in self.tensors_in([args, kwargs])])
            self.note_read([args, kwargs])
        try:
            return original(jit, *args, **kwargs)
        finally:
            self.write("jit end")

    def jit_method(self, name: str, original: Any, owner: Any) -> Any:
        with suppress(Exception):
            for reference, number in self.jits.values():
                if (jit := reference()) and (owner is jit or owner is jit.captured):
                    self.write("jit method", number=number, name=name)
        return original(owner)

    def optimizer(self, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        """An optimizer's steps are recorded as the calls that they make."""
        nested, self.making_optimizer = self.making_optimizer, True
        try:
            result = original(*args, **kwargs)
        finally:
            self.making_optimizer = nested
        with suppress(Exception):
            made, given = result or args[0], inspect.signature(original).bind(*args, **kwargs).arguments
            options = {key: value for key, value in given.items() if isinstance(value, int | float)}
            if not nested:
                state = self.types[adapter.state_type(made)]
                self.write("optimizer", name=name, options=options, type=self.type_of(made.params[0]), state=state)
        return result


def attach(folder: str) -> None:
    recorder, nn = Recorder(folder), import_module("tinygrad.nn")
    tensor, (jit, captured) = recorder.tinygrad.Tensor, adapter.jit_classes()
    for name in dir(tensor):
        found = inspect.getattr_static(tensor, name)
        is_public = name in OPERATORS or name == "__init__" or not name.startswith("_")
        if is_public and name != "sequential" and inspect.isfunction(getattr(found, "__func__", found)):
            static = isinstance(found, staticmethod | classmethod)
            hook(tensor, name, functools.partial(recorder.method, "Tensor." * static + name))
    hook(nn.Embedding, "__call__", recorder.embedding)
    hook(jit, "__call__", recorder.jit_call)
    hook(jit, "reset", functools.partial(recorder.jit_method, "reset"))
    hook(captured, "free_intermediates", functools.partial(recorder.jit_method, "captured.free_intermediates"))
    for name in OPTIMIZERS:
        made = getattr(nn.optim, name)
        owner, attribute = (made, "__init__") if isinstance(made, type) else (nn.optim, name)
        hook(owner, attribute, functools.partial(recorder.optimizer, name))
    usual = sys.excepthook

    def last_words(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        recorder.note_error(error)
        usual(kind, error, trace)

    sys.excepthook = last_words
