"""The public names are a promise. A line may be added to public.txt, but none may change or go."""

import dataclasses
import inspect
from pathlib import Path

import minidl
from minidl.cli import COMMANDS, make_parser
from minidl.inspection.overriding import TARGETS

INTERNAL = {"wrap", "record", "pass_back", "data"}  # for the tape and the ops; `data` only raises


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def members(name, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_")
    elif inspect.isfunction(kind.__init__) and kind is not minidl.models.Tokenizer:  # load_tokenizer makes those
        yield name + signature(kind.__init__)
    for key, member in inspect.getmembers(kind):
        inherited = issubclass(kind, minidl.layers.Layer) and key not in vars(kind)
        if not key.startswith("_") and not inherited and key not in INTERNAL and kind is not minidl.layers.Parameter:
            if isinstance(member, property):
                yield f"{name}.{key}"
            elif inspect.isfunction(member) or inspect.ismethod(member):
                yield f"{name}.{key}{signature(member)}"


def surface():
    for module in minidl, minidl.ops, minidl.layers, minidl.optim, minidl.models, minidl.emulator, minidl.inspection:
        for key in sorted(module.__all__):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value):
                yield from [name, *members(name, value)]
            else:
                yield name + (signature(value) if callable(value) else "")
    yield from (f"override {target}" for target in TARGETS)
    (commands,) = make_parser()._subparsers._group_actions
    for command in COMMANDS:
        for action in commands.choices[command]._actions[1:]:
            yield f"minidl {command} {' '.join(action.option_strings) or action.metavar} = {action.default}"


def test_the_public_surface_is_the_promised_one():
    assert list(surface()) == (Path(__file__).parent / "public.txt").read_text().splitlines()
