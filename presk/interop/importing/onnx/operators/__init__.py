"""ONNX's operators, made of those that all formats share."""

from presk.interop.importing.onnx.operators import elements as elements
from presk.interop.importing.onnx.operators import layers as layers
from presk.interop.importing.onnx.operators import moves as moves
from presk.interop.importing.onnx.operators import sampling as sampling
from presk.interop.importing.onnx.operators import sliding as sliding
from presk.interop.importing.onnx.operators import sums as sums
from presk.interop.importing.onnx.operators.table import ROWS as ROWS
