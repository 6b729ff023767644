"""Named contexts on disk. docs/surviving.md describes the format.

`state` owns the directory, which has a `folder` for each context. `saving` and `restoring` write
and read one, through the checked files of `disk`. `arrays` keeps a checkpoint out of updates' way.
`pace` says when one is due. `contents` says what they need of a context.
"""
