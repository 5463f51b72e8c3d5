"""The pipeline, a call with its arguments, training and serving."""
