"""A program as readable PyTorch. Writing it needs no PyTorch."""

from presk.interop.export.pytorch.project import Export, TorchExportOptions, export_pytorch

__all__ = ["Export", "TorchExportOptions", "export_pytorch"]
