"""From the CRF's beliefs to posed volumes."""

from volparts.recover.choice import Choice, choose_places
from volparts.recover.parts import Recovery
from volparts.recover.verdict import UNCORRECTED, Contender, settle

__all__ = ["UNCORRECTED", "Choice", "Contender", "Recovery", "choose_places", "settle"]
