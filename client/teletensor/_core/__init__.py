"""Values, cells and views as plain data; the targets that ops are handed to; devices' names and
scope; and the one dispatch point. Nothing here knows about handles.
"""
