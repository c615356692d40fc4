"""From the CRF's beliefs to posed volumes."""

from volparts.recover.choice import Choice, choose_places
from volparts.recover.parts import Place, recover
from volparts.recover.verdict import UNCORRECTED, Contender, settle

__all__ = ["UNCORRECTED", "Choice", "Contender", "Place", "choose_places", "recover", "settle"]
