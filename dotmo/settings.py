"""Type validation for operator settings and Hydra configs.

A setting's expected type is the annotation of the parameter that receives it. Without an annotation, the type is
inferred from the values that the shipped config files assign to the setting.
"""

import inspect
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dotmo.errors import InputError

KeyPath = tuple[str, ...]
Target = Callable[..., object]  # A class or function that receives a group of settings as keyword arguments.
ExampleLookup = Callable[[KeyPath], Sequence[object]]

# The description of the expected value for each pydantic error type.
_TYPE_DESCRIPTIONS = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "a string",
    "list_type": "a list such as [a,b]",
    "tuple_type": "a list such as [a,b]",
    "dict_type": "a group of settings",
}


def iterate_settings(settings: Mapping[str, Any], parent_key: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """Traverse nested settings depth first.

    Args:
        settings: Nested mapping.
        parent_key: Prefix for all key paths.

    Yields:
        The key path and value of every entry. A nested mapping is yielded before its entries.
    """
    for name, value in settings.items():
        key = (*parent_key, str(name))
        yield key, value
        if isinstance(value, Mapping):
            yield from iterate_settings(value, key)


@cache
def _get_parameter_types(target: Target) -> dict[str, Any]:
    """For a class, include the parameters of its base classes, to which it may forward keyword arguments."""
    functions = [vars(base).get("__init__") for base in target.__mro__] if isinstance(target, type) else [target]
    types: dict[str, Any] = {}
    for function in filter(inspect.isfunction, functions):
        try:
            types = get_type_hints(function) | types
        except NameError:  # An annotation refers to a name that is imported only under TYPE_CHECKING.
            continue
    return types


def _infer_type(examples: Sequence[object]) -> Any:
    """Return the union of the examples' types. A string may be null, and a list of strings may be one string."""
    types: list[Any] = []
    for example in examples:
        if isinstance(example, list):
            element_type = _infer_type(example)
            types.append(list[element_type])  # type: ignore[valid-type]
            if all(isinstance(element, str) for element in example):
                types.append(str)
        elif example is not None:
            types.append(type(example))
    if not types:
        return Any
    if float in types:
        types = [member for member in types if member is not int]
    if any(example is None or isinstance(example, str) for example in examples):
        types.append(None)
    return reduce(operator.or_, types)


@cache
def _get_type_adapter(expected_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[expected_type], config=ConfigDict(arbitrary_types_allowed=True))


def _describe_expected_value(validation_error: ValidationError) -> str:
    errors = validation_error.errors()
    element_errors = [error for error in errors if any(isinstance(part, int) for part in error["loc"][1:])]
    descriptions = [
        _TYPE_DESCRIPTIONS[error["type"]] for error in element_errors or errors if error["type"] in _TYPE_DESCRIPTIONS
    ]
    message = f"give {' or '.join(dict.fromkeys(descriptions))}" if descriptions else errors[0]["msg"].lower()
    return f"{message} for each element" if element_errors else message


def _check_value(key: KeyPath, value: object, expected_type: Any) -> None:
    try:
        # In strict JSON mode, pydantic accepts a list for a tuple and a string for a path.
        _get_type_adapter(expected_type).validate_json(json.dumps([value], default=str), strict=True)
    except ValidationError as error:
        formatted_value = json.dumps(value, ensure_ascii=False, default=str)
        raise InputError(f"{'.'.join(key)}={formatted_value}: {_describe_expected_value(error)}") from None


def check_types(settings: Mapping[str, Any], get_examples: ExampleLookup, targets: Mapping[KeyPath, Target]) -> None:
    """Validate the type of every setting.

    Args:
        settings: Nested settings.
        get_examples: Returns the shipped values of a setting. It is used for settings without an annotation.
        targets: The class or function that receives each group of settings, by the group's key path.

    Raises:
        InputError: A value has the wrong type. The message names its key and the expected type.
    """
    for key, value in iterate_settings(settings):
        if any(target_key[: len(key)] == key for target_key in targets):
            continue  # The parameter receives an object that is instantiated from this group.
        parent_key = key[:-1]
        parameter_types = _get_parameter_types(targets[parent_key]) if parent_key in targets else {}
        expected_type = parameter_types[key[-1]] if key[-1] in parameter_types else _infer_type(get_examples(key))
        _check_value(key, value, expected_type)
