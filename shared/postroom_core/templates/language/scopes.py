"""Resolves a name in a template to a declared variable or to a field of a loop's current entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from postroom_core.templates.language.variables import Type, Variable


class UnknownNameError(Exception):
    """A tag names something that is not declared. The message continues a sentence that starts with the tag."""


@dataclass(frozen=True, slots=True)
class Scope:
    """The template's variables, or the current entry of a loop. An entry that is not declared has no `declaration`."""

    path: tuple[str, ...]
    declaration: Variable | None


@dataclass(frozen=True, slots=True)
class Reference:
    """A resolved name, which can find its value while a mail is rendered."""

    path: tuple[str, ...]
    """The full path of the variable, in which `[]` stands for an entry of a list."""
    declaration: Variable | None
    lookups: tuple[tuple[int, tuple[str, ...]], ...]
    """Each lookup is the depth of a scope and the keys to follow in it. They are tried in order."""

    @property
    def field(self) -> str:
        return ".".join(("variables", *self.path)).replace(".[]", "[]")

    def find(self, values: Sequence[Any]) -> Any:
        for depth, keys in self.lookups:
            value = values[depth]
            # A null field still hides the outer variable of the same name.
            has_field = bool(keys) and type(value) is dict and keys[0] in value
            for key in keys:
                value = value.get(key) if type(value) is dict else None
            if value is not None or has_field:
                return value
        return None

    def entry_scope(self) -> Scope:
        variable = self.declaration
        entry = variable.entry() if variable and variable.type is Type.LIST and not variable.free_form else None
        return Scope((*self.path, "[]"), entry)


def resolve(names: tuple[str, ...], scopes: Sequence[Scope]) -> Reference:
    """Uses the innermost scope that declares the name. The entries of inner loops without `fields` are tried first."""
    if names[0] == "this":
        if len(scopes) == 1:
            raise UnknownNameError("has no meaning outside {{#each}}")
        scope = scopes[-1]
        return Reference(scope.path + names[1:], _follow(scope.declaration, names[1:]), ((len(scopes) - 1, names[1:]),))
    lookups = []
    for depth, scope in reversed(list(enumerate(scopes))):
        if scope.declaration is None:
            lookups.append((depth, names))
        elif any(field.name == names[0] for field in scope.declaration.fields):
            try:
                return Reference(scope.path + names, _follow(scope.declaration, names), (*lookups, (depth, names)))
            except UnknownNameError:
                if not lookups:
                    raise
    if not lookups:
        known = dict.fromkeys(field.name for one in scopes if one.declaration for field in one.declaration.fields)
        raise UnknownNameError(f"is not declared under `variables`; there are: {', '.join(list(known)[:20])}")
    return Reference(scopes[lookups[0][0]].path + names, None, tuple(lookups))


def _follow(declaration: Variable | None, names: tuple[str, ...]) -> Variable | None:
    for name in names:
        if declaration is None:
            break
        if declaration.type is not Type.RECORD:
            raise UnknownNameError(f"asks for a field of {declaration.name}, which is a {declaration.type}")
        field = next((field for field in declaration.fields if field.name == name), None)
        if field is None and declaration.fields:
            known = ", ".join(field.name for field in declaration.fields[:20])
            raise UnknownNameError(f"is not a field of {declaration.name}; there are: {known}")
        declaration = field
    return declaration
