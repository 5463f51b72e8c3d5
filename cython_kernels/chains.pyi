import numpy as np
from numpy.typing import NDArray

def chains(
    a: NDArray[np.float64], b: NDArray[np.float64], single: bool, margin: float
) -> NDArray[np.float64]: ...
