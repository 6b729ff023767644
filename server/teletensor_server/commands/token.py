"""Add, list and revoke users' tokens. A running server follows the changes at once."""

import argparse
import sys

from teletensor_server.commands._terminal import show_table
from teletensor_server.gateway import token_file
from teletensor_server.gateway.token_file import TokenFile
from teletensor_server.storage import home

EPILOG = """
examples:
  teletensor token add alice > alice.token
  teletensor token add bob --admin
  teletensor token list
  teletensor token revoke alice

Run it on the server's machine, with the server's --config, --state-dir or --token-file.
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", required=True, metavar="ACTION")
    for name, act, summary in [
        ("add", _add, "make a token for a user, and print it; only its hash is kept"),
        ("list", _list, "show who has a token"),
        ("revoke", _revoke, "remove a user's token, and cut off the clients that use it"),
    ]:
        examples = [x for x in EPILOG.splitlines() if f"token {name}" in x]
        action = actions.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            epilog="\n".join(["for example:", *examples]),
            # With a default, a flag given before the action would be forgotten after it.
            argument_default=argparse.SUPPRESS,
        )
        action.set_defaults(act=act)
        if act is not _list:
            action.add_argument("user", metavar="USER", help="letters, digits and _.@+-")
    actions.choices["add"].add_argument(
        "--admin",
        action="store_true",
        default=False,
        help="let them see, cancel and close everyone's contexts",
    )
    for each in (parser, *actions.choices.values()):
        group = each.add_argument_group("finding the token file")
        token_file.add_flags(group)
        home.add_flags(group)


def run(args: argparse.Namespace) -> None:
    args.act(TokenFile.from_flags(args), args)


def _add(file: TokenFile, args: argparse.Namespace) -> None:
    print(file.add(args.user, is_admin=args.admin), flush=True)
    _note(
        f"added {args.user} to {str(file.path)!r}. The token cannot be shown again: they give it "
        "as TELETENSOR_TOKEN, or to tt.connect(URL, token=...)"
    )


def _list(file: TokenFile, args: argparse.Namespace) -> None:
    rows = [(x.user, "admin" if x.is_admin else "user", x.created) for x in file.read()]
    if rows:
        show_table(["USER", "ROLE", "CREATED"], sorted(rows))
    else:
        _note(f"there are no tokens in {str(file.path)!r}")


def _revoke(file: TokenFile, args: argparse.Namespace) -> None:
    file.revoke(args.user)
    _note(f"removed {args.user} from {str(file.path)!r}")


def _note(text: str) -> None:
    print(f"teletensor: {text}", file=sys.stderr)
