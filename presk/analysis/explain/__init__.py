"""Accounts of a program that are read from its compilation."""
