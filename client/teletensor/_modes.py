"""How far handles pass for ndarrays in this process."""

# Set by importing `teletensor.numpy`. A handle prints its values, and gives a local array for a
# dtype that the server lacks.
is_numpy = False
# Set by `teletensor run`. There is no prompt to hold up, and nobody to add a `resolve()`.
is_script = False
# Set when such a script imports a library that needs them.
has_real_scalars = False
