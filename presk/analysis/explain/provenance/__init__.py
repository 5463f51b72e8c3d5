"""The provenance table: what each stage made, and from what.

Every link follows a reference that a stage keeps, such as a binding's `Derivation` or a step's
`Origin`. None comes from comparing printed text.
"""
