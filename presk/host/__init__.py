"""The host program: launches over one arena, with folds as loops."""
