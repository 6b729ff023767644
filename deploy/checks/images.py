"""Follows the Dockerfile with no container engine, and runs what it builds."""

import json
import re
import shlex
import shutil
from string import Template

from machines import Machine, Service, output


class Image:
    """An instruction that it does not know is an error."""

    def __init__(self, base, context):
        self._base, self._context, self._stages = base, context, {}
        self.volumes, self.ports = [], []
        text = (context / "deploy/Dockerfile").read_text().replace("\\\n", "")
        for keyword, rest in re.findall(r"^([^#\s]+) (.*)", text, re.MULTILINE):
            self._follow(keyword, rest)

    def _follow(self, keyword, rest):
        match keyword, *shlex.split(rest):
            case "FROM", _, *alias:
                self.machine = Machine.fresh(self._base)
                self._stages[alias[-1] if alias else ""] = self.machine
            case "ARG" | "ENV", *pairs:
                env = self.machine.env
                env.update(Template(pair).substitute(env).split("=", 1) for pair in pairs)
            case "RUN", *_:
                self.machine.shell(rest)
            case "COPY", ".", target:
                for name in self._context_entries():
                    self.machine.path(target).mkdir(exist_ok=True)
                    output("cp", "-r", self._context / name, self.machine.path(target))
            case "COPY", stage, source, target:
                source = self._stages[stage.removeprefix("--from=")].path(source)
                shutil.copytree(source, self.machine.path(target), symlinks=True)
            case "USER", user:
                self.machine.user = user
            case "VOLUME", folder:
                self.volumes.append(folder)
            case "EXPOSE", port:
                self.ports.append(int(port))
            case "HEALTHCHECK", *_:
                self.health_check = json.loads(rest.partition(" CMD ")[2])
            case "ENTRYPOINT", *_:
                self.entrypoint = json.loads(rest)
            case "CMD", *_:
                self.cmd = json.loads(rest)
            case _:
                raise NotImplementedError(f"{keyword} {rest}")

    def _context_entries(self):
        rules = (self._context / ".dockerignore").read_text().splitlines()
        assert "*" in rules
        return [rule[1:] for rule in rules if rule.startswith("!")]


class Container(Machine):
    """The image's files, read-only."""

    def __init__(self, image, folder, hostname, env):
        view = image.machine.read_only_view()
        super().__init__(view.root, view.env | env, view.user)
        self._hostname, self._log = hostname, folder / "log"

    def start(self, words):
        """As process 1, which gets only the signals that it handles."""
        launcher = ["unshare", "--pid", "--uts", "--fork", "sh", "-c", 'hostname "$0"; exec "$@"']
        return Service([*launcher, self._hostname, *self.command(words)], self.env, self._log)
