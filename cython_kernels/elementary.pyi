import numpy as np
from numpy.typing import NDArray

exp: np.ufunc
log: np.ufunc
tanh: np.ufunc
sin: np.ufunc
cos: np.ufunc
erf: np.ufunc
fma: np.ufunc

def widen(code: int, bits: NDArray[np.uint8], out: NDArray[np.float32]) -> None: ...
