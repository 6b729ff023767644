"""Arrays to and from files.

`loading` and `saving` are the ways in. `catalogue` lists the formats, each of which is a module or
a package with a `read` and a `write` in the terms of `stored`. `finding` and `joining` make one
file of many. The other modules are what several formats share.
"""
