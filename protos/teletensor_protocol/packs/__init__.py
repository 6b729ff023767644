"""What both ends know of a pack's op, which is in no catalogue and travels as `pack_op`.

`arguments` writes a call as data, `results` what the client has told its user, and `rules` reads
the shape rules that packs declare.
"""
