"""What the server holds for its clients.

The server     its `registry` has all contexts and attachments, and the users' `publications`
A context      `context` has names, whose values are in `slots`, and a `function_library`
An attachment  `attachment` has a queue, a `replay_window` of batches and a `table` of tensors
A request      `calls` and `keeping` run in that queue; `glimpses` and `inventory` do not queue
"""
