"""The public interface as plain data, so that a release's can be stored and compared with today's."""

import dataclasses
import inspect
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import unidist
import unidist.uml
from unidist.cli import app


def commands(group=None, prefix=""):
    """Each command's arguments in order, and its options by flag."""
    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            found |= commands(command, f"{name} ")
            continue
        arguments = [_parameter(param) for param in command.params if param.param_type_name == "argument"]
        options = {param.opts[0]: _parameter(param) for param in command.params if param.param_type_name == "option"}
        found[prefix + name] = {"arguments": arguments, "options": options}
    return found


def _parameter(param):
    return {
        "required": param.required,
        "default": param.default,
        "many": param.nargs == -1 or param.multiple,
        "choices": _words_of(param.bare_type),
    }


def config_keys(model, prefix="", outer=()):
    """Each dotted key, with its default and the words that it takes."""
    found = {}
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        default = field.default if isinstance(field.default, str | int | float) else None

        found[key] = {"required": field.is_required(), "default": default, "choices": _words_of(field.annotation)}
        for kind in _types_in(field.annotation):
            if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in outer:
                found |= config_keys(kind, f"{key}.", (*outer, model))
    return found


def _types_in(annotation):
    yield annotation
    for inner in get_args(annotation):
        yield from _types_in(inner)


def public_names():
    """The parameters of each public function, class and method, and the attributes of each class."""
    found = {}
    for module in (unidist, unidist.uml):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _signature(value)
            if inspect.isclass(value):
                fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
                found |= {f"{path}.{field}": [] for field in fields}
                ours = [base for base in value.__mro__[::-1] if base.__module__.startswith("unidist")]
                declared = {key: member for base in ours for key, member in vars(base).items()}
                members = {key: member for key, member in declared.items() if key == "__call__" or key[0] != "_"}
                found |= {f"{path}.{key}": _signature(member) for key, member in members.items()}
    return found


def _signature(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return []
    return [
        {
            "name": param.name,
            "kind": param.kind.name,
            "default": None if param.default is param.empty else repr(param.default),
        }
        for param in inspect.signature(value).parameters.values()
    ]


def _words_of(annotation):
    return [word for kind in _types_in(annotation) if get_origin(kind) is Literal for word in get_args(kind)]
