"""A program as readable PyTorch. Writing it needs no PyTorch."""

from presk.interop.export.pytorch.project import Export, Request, export_pytorch

__all__ = ["Export", "Request", "export_pytorch"]
