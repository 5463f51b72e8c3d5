"""`presk export --target c --train`: one C program that trains without Python."""
