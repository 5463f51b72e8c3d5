"""Other frameworks' operators, on the tensors of an import."""

from presk.interop.importing.ops import adjoints as adjoints
from presk.interop.importing.ops import attention as attention
from presk.interop.importing.ops import bags as bags
from presk.interop.importing.ops import complexes as complexes
from presk.interop.importing.ops import convolutions as convolutions
from presk.interop.importing.ops import creation as creation
from presk.interop.importing.ops import distances as distances
from presk.interop.importing.ops import draws as draws
from presk.interop.importing.ops import functions as functions
from presk.interop.importing.ops import lookup as lookup
from presk.interop.importing.ops import matrices as matrices
from presk.interop.importing.ops import norms as norms
from presk.interop.importing.ops import patches as patches
from presk.interop.importing.ops import ranks as ranks
from presk.interop.importing.ops import recurrent as recurrent
from presk.interop.importing.ops import resizing as resizing
from presk.interop.importing.ops import running as running
from presk.interop.importing.ops import scatter as scatter
from presk.interop.importing.ops import selective as selective
from presk.interop.importing.ops import solving as solving
from presk.interop.importing.ops import strides as strides
from presk.interop.importing.ops.table import OPERATORS as OPERATORS
