"""One chain of quantised matrix-vector products, divided between two unequal workers."""
