"""Reads a file as people save it, for the owner's own commands, and works out how it is written.

`read` tells the format, `text`, `typed` and `arff` parse it, and `layout` finds the table in it.
"""
