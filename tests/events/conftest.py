from tests.support.feedback import feedback

__all__ = ["feedback"]
