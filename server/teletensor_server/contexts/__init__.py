"""What the server holds for one user's clients.

The user       the `registry` has all contexts and attachments, and the `publications`. `spilling`
               makes room among their `holdings`
A context      `context` has named values, registered functions, and jobs in the `background`
An attachment  `attachment` has one client's queue, tensors and `replay_window` of batches
A request      `calls`, `named_values` and `array_files` run in that queue; `previews` and
               `inventory` answer at once
A call         `invoking` runs a function or a model for a caller who has no attachment
"""
