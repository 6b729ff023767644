"""What the server reads and writes on disks and in buckets.

`files`        the folders and buckets that the operator has granted
`formats`      arrays to and from the files there
`checkpoints`  named contexts, in the state directory
`home`         where that directory, the tokens and the certificate are by default
"""
