import numpy as np
from numpy.typing import NDArray

_Reals = NDArray[np.float32]

CANDIDATES: int

def round_group(
    weights: _Reals,
    wanted: _Reals,
    across: _Reals,
    costs: _Reals,
    down: _Reals,
    levels: _Reals,
    scales: _Reals,
    offsets: _Reals,
) -> tuple[NDArray[np.int8], NDArray[np.uint8], _Reals, _Reals]: ...
