"""The integration for RDKit, whose own pickle drops a molecule's properties and rounds its coordinates."""

import sys
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.reduction import Reduction


def _reduce_molecule(molecule: Any) -> Reduction:
    options = sys.modules["rdkit.Chem.rdchem"].PropertyPickleOptions
    content = molecule.ToBinary(options.AllProps | options.CoordsAsDouble)
    return type(molecule), (content,), vars(molecule) or None


def _is_native_class(cls: type) -> bool:
    """Return False for a subclass defined in Python, whose constructor may take other arguments."""
    return cls.__module__ == "rdkit.Chem.rdchem"


REDUCERS.register("rdkit.Mol", _reduce_molecule, predicate=_is_native_class)
