"""Each chapter's own steps, experiments, cells, widgets and exercises, in a folder of its name.

A lesson imports only the library, and lessons that come before it in the book.
"""
