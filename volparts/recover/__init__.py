"""From the CRF's verdict to posed volumes."""

from volparts.recover.choice import Choice, choose_parts
from volparts.recover.parts import recover_part

__all__ = ["Choice", "choose_parts", "recover_part"]
