"""Compares a subject with its reference layer by layer, names the first node that is wrong, and reduces it to a case.

`studying` leads through the steps. `running` traces both models, in cuts that `graph` makes and with the weights that
`storage` has put aside. `matching` pairs their tensors, and `pairs` gives the parts that lie between those. `own_error`
runs each on the reference's inputs, and holds its error against the part's `precision`. `reach` follows an unexplained
error to the outputs. If no layer fails alone, `search` looks for a few that fail together. `reduction` writes the case.
"""

from workers.layers.studying import Study, study

__all__ = ["Study", "study"]
