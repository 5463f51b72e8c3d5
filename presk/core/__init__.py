"""PSK-Core: typed functions in A-normal form, and the primitives that they are made of."""
