from tests.console.fixtures import admin, operator
from tests.notifications.conftest import desk

__all__ = ["admin", "desk", "operator"]
