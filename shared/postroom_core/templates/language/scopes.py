"""Which variable a name in a template means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from postroom_core.templates.language.variables import Type, Variable


class UnknownNameError(Exception):
    """The message follows the tag."""


@dataclass(frozen=True, slots=True)
class Scope:
    """The template's variables, or the current entry of a loop. `shape` is None when nothing is declared about it."""

    path: tuple[str, ...]
    shape: Variable | None


@dataclass(frozen=True, slots=True)
class Reference:
    path: tuple[str, ...]
    """From the top, with `[]` for an entry of a list."""
    shape: Variable | None
    routes: tuple[tuple[int, tuple[str, ...]], ...]
    """The scopes in which to look, by depth, and the keys to follow there."""

    @property
    def field(self) -> str:
        return ".".join(("variables", *self.path)).replace(".[]", "[]")

    def find(self, values: Sequence[Any]) -> Any:
        for depth, keys in self.routes:
            value = values[depth]
            # An entry whose field is null has that field, and must not show the outer variable of the same name.
            has_it = bool(keys) and type(value) is dict and keys[0] in value
            for key in keys:
                value = value.get(key) if type(value) is dict else None
            if value is not None or has_it:
                return value
        return None

    def entry_scope(self) -> Scope:
        declared = self.shape is not None and self.shape.type is Type.LIST and not self.shape.open
        return Scope((*self.path, "[]"), self.shape.entry() if self.shape and declared else None)


def resolve(names: tuple[str, ...], scopes: Sequence[Scope]) -> Reference:
    """The innermost scope that declares the name has it, unless the entry of a loop without `fields` has it too."""
    if names[0] == "this":
        if len(scopes) == 1:
            raise UnknownNameError("has no meaning outside {{#each}}")
        scope = scopes[-1]
        return Reference(scope.path + names[1:], _follow(scope.shape, names[1:]), ((len(scopes) - 1, names[1:]),))
    routes = []
    for depth, scope in reversed(list(enumerate(scopes))):
        if scope.shape is None:
            routes.append((depth, names))
        elif any(field.name == names[0] for field in scope.shape.fields):
            try:
                return Reference(scope.path + names, _follow(scope.shape, names), (*routes, (depth, names)))
            except UnknownNameError:
                if not routes:
                    raise
    if not routes:
        known = dict.fromkeys(field.name for scope in scopes if scope.shape for field in scope.shape.fields)
        raise UnknownNameError(f"is not declared under `variables`; there are: {', '.join(list(known)[:20])}")
    return Reference(scopes[routes[0][0]].path + names, None, tuple(routes))


def _follow(shape: Variable | None, names: tuple[str, ...]) -> Variable | None:
    for name in names:
        if shape is None:
            break
        if shape.type is not Type.RECORD:
            raise UnknownNameError(f"asks for a field of {shape.name}, which is a {shape.type}")
        field = next((field for field in shape.fields if field.name == name), None)
        if field is None and shape.fields:
            known = ", ".join(field.name for field in shape.fields[:20])
            raise UnknownNameError(f"is not a field of {shape.name}; there are: {known}")
        shape = field
    return shape
