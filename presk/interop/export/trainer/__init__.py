"""`presk export --target c --train`: one C program that trains without Python."""

from presk.interop.export.trainer.project import ExportedTrainer, export_trainer

__all__ = ["ExportedTrainer", "export_trainer"]
