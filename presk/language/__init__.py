"""The source language: its syntax, its checker, and programs as equations."""
