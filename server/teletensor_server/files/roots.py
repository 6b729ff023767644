import argparse


class Roots:
    @classmethod
    def from_flags(cls, args: argparse.Namespace) -> "Roots":
        """`args.embedded` is true for the embedded server. A ValueError stops the command."""
        return cls()


def add_flags(parser: argparse.ArgumentParser) -> None:
    pass
