"""`python -m tests.support.gpu.hosted CHANGES LIBRARY WORDS…` runs a program on the simulator.

The program was linked as a library. `CHANGES` is JSON for the attributes of the driver.
"""

import ctypes
import json
import os
import sys

from tests.support.gpu import driver

changes, *words = sys.argv[1:]
vars(simulated := driver.installed()).update(json.loads(changes))
argv = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
code = ctypes.CDLL(words[0]).main(len(words), argv)
assert not simulated.faults, simulated.faults
sys.exit(code)
