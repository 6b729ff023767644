"""How far handles pass for ndarrays in this process."""

# Set by importing `teletensor.numpy`. A handle prints its values, and what the server cannot do
# with one is done here with no warning.
is_numpy = False
# Set by `teletensor run`. There is no prompt to hold up, and nobody to add a `resolve()`.
is_script = False
