import numpy as np

exp: np.ufunc
log: np.ufunc
tanh: np.ufunc
sin: np.ufunc
cos: np.ufunc
erf: np.ufunc
fma: np.ufunc
