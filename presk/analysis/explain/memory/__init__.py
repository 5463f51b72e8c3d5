"""Memory, counted from the host program. Nothing here compiles a kernel or allocates a tensor."""

from presk.analysis.explain.memory.call import CallMemory, CallShare, call_memory
from presk.analysis.explain.memory.step import StepMemory, step_memory

__all__ = ["CallMemory", "CallShare", "StepMemory", "call_memory", "step_memory"]
