"""Names that the manual shows. The measurements are in `presk.analysis.lab`."""
