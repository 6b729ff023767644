"""What the server holds for its clients.

The server     its `registry` has all contexts and attachments, and the users' `publications`
A context      `context` has named values and registered functions
An attachment  `attachment` has one client's queue, tensors and `replay_window` of batches
A request      `calls`, `named_values` and `array_files` run in that queue; `previews` and
               `inventory` answer at once
"""
