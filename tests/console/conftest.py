from tests.console.fixtures import admin, operator
from tests.support.feedback import feedback

__all__ = ["admin", "feedback", "operator"]
