"""Notebook views of Presk. They show what `presk` computes."""
