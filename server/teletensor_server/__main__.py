import gc
import sys

# A user is waiting for an embedded server, and loading modules leaves little to collect.
if "--embedded" in sys.argv:
    gc.disable()
    import teletensor_server.commands.serve  # noqa: F401

    gc.freeze()
    gc.enable()

from teletensor_server.cli import main

main()
