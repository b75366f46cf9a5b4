"""Puts the docstrings of fields into their schemas, for the kinds of class whose docstrings pydantic does not read."""

import ast
import inspect
from itertools import pairwise
from types import ModuleType
from typing import Any


def describe_fields(schemas: dict[str, Any], module: ModuleType) -> None:
    """A schema goes by the name of its class."""
    for shape in ast.parse(inspect.getsource(module)).body:
        if isinstance(shape, ast.ClassDef) and shape.name in schemas:
            fields = schemas[shape.name]["properties"]
            for pair in pairwise(shape.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        fields[name].setdefault("description", inspect.cleandoc(text))
