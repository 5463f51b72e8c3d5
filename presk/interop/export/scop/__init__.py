"""Each nest of an entry as a C function for polyhedral tools, with a driver that checks them."""

from presk.interop.export.scop.project import export_scop

__all__ = ["export_scop"]
