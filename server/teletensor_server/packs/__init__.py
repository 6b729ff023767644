"""What a pack's author needs. docs/packs.md is the guide.

`declaring` says what an op is, `checking` holds its arguments to their annotations, `registry`
finds the installed packs, and `loading` imports them. `blocks` cuts a call up.
`backends/on_numpy/pack_steps` runs them.
"""

from teletensor_server.packs.declaring import PackOp, Reach, op

__all__ = ["PackOp", "Reach", "op"]
