"""`breakpoint`, and the command-line debugger that it starts."""

from __future__ import annotations

import cmd
import linecache
import pprint
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

from gradix._base.source import located
from gradix._control.callback import Callback, HostFunction
from gradix._jit.callbacks import call_back
from gradix._tracing.array import Array
from gradix._transforms.flags import merge, partition
from gradix._transforms.split import Defer, HigherOrderPrimitive
from gradix.debug._frames import Frame, Snapshot

_terminal = threading.RLock()  # Threads take turns at the prompt.


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
    completekey: str = "tab",
) -> Any:
    """Stops in a debugger each time that the running program gets here, with values for the variables in scope.

    It shows the innermost `num_frames` frames, and gradix's own only without `filter_frames`. Like every callback it
    keeps the program's order, whether or not it is `ordered`. It returns `token`.
    """
    if backend not in (None, "cli"):
        raise ValueError(located(f'debug.breakpoint: `backend` must be "cli" or None, but got {backend!r}.'))
    if num_frames is not None and num_frames < 1:
        raise ValueError(located(f"debug.breakpoint: `num_frames` must be positive, but got {num_frames}."))
    snapshot = Snapshot(filter_frames, num_frames)

    def stop(*values: Any) -> None:
        with _terminal:
            Debugger(snapshot.frames(values), completekey, stdin, stdout).cmdloop("Entering jdb:")

    call_back("debug.breakpoint", stop, None, (snapshot.take_traced(), {}), is_pure=False, kind=_Stop)
    return token


@dataclass(frozen=True)
class _Stop(Callback, HigherOrderPrimitive):
    """A callback that runs without the tangents among its operands, where reverse mode never computes them."""

    @property
    def name(self) -> str:
        return "callback"

    def split(self, operands: Sequence[Array], unknown: Sequence[bool], defer: Defer) -> list[Array]:
        known, tangents = partition(operands, unknown)
        missing: list[Any] = [f"<a tangent of type {x.aval}, which has no value in reverse mode>" for x in tangents]

        def run(values: list[Array], types: Any) -> Any:
            return self.host.function(merge(unknown, values, missing), types)

        return replace(self, host=HostFunction(run, [x.aval for x in known], []))(*known)


class Debugger(cmd.Cmd):
    """Looks at frames, innermost first. A line that is no command is an expression to print."""

    prompt = "(jdb) "

    def __init__(
        self, frames: Sequence[Frame], completekey: str, stdin: IO[str] | None, stdout: IO[str] | None
    ) -> None:
        super().__init__(completekey, stdin, stdout)
        self.use_rawinput = stdin is None and stdout is None
        self.frames, self.depth = frames, 0

    @property
    def frame(self) -> Frame:
        return self.frames[self.depth]

    def say(self, text: str) -> None:
        print(text, file=self.stdout)

    def show(self, expression: str, render: Callable[[Any], str]) -> None:
        try:
            # One namespace, so that a comprehension sees the local variables.
            self.say(render(eval(expression, {**self.frame.globals, **self.frame.locals})))
        except Exception as error:
            self.say(f"*** {traceback.format_exception_only(error)[-1].strip()}")

    def show_source(self, context: int) -> None:
        frame = self.frame
        self.say(f"> {frame.filename}({frame.line})")
        first = max(frame.line - context, 1)
        lines = linecache.getlines(frame.filename, frame.globals)[first - 1 : frame.line + context]
        for number, text in enumerate(lines, first):
            self.say(f"{'->' if number == frame.line else '':4}{text.rstrip()}")

    def move(self, direction: int, count: str, end: str) -> None:
        if count and not count.isdecimal():
            return self.say(f"*** The number of frames must be an integer, not {count!r}.")
        depth = min(max(self.depth + direction * int(count or 1), 0), len(self.frames) - 1)
        if depth == self.depth:
            self.say(f"At {end} frame.")
        self.depth = depth
        return self.show_source(2)

    def default(self, line: str) -> None:
        self.show(line.removeprefix("!"), repr)

    def do_p(self, expression: str) -> None:
        """p EXPRESSION: prints its value."""
        self.show(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp EXPRESSION: pretty-prints its value."""
        self.show(expression, pprint.pformat)

    def do_locals(self, _: str) -> None:
        """locals: prints the variables of this frame."""
        for name in self.frame.locals:
            self.show(name, f"{name} = {{!r}}".format)

    def do_up(self, count: str) -> None:
        """u(p) [COUNT]: goes to the frame that called this one."""
        self.move(1, count, "topmost")

    def do_down(self, count: str) -> None:
        """d(own) [COUNT]: goes to the frame that this one called."""
        self.move(-1, count, "bottommost")

    def do_list(self, _: str) -> None:
        """l(ist): shows the source around this frame's line."""
        self.show_source(5)

    def do_longlist(self, _: str) -> None:
        """ll, longlist: shows more of the source."""
        self.show_source(20)

    def do_where(self, _: str) -> None:
        """w(here), bt: shows the frames, the innermost last."""
        entries = [(frame.filename, frame.line, frame.function, None) for frame in reversed(self.frames)]
        self.say("Traceback:\n" + "".join(traceback.format_list(entries)).rstrip())

    def do_continue(self, _: str) -> bool:
        """c(ont(inue)): lets the program run on. So does the end of the input."""
        return True

    def do_quit(self, _: str) -> None:
        """q(uit), exit: ends the program with SystemExit."""
        sys.exit(0)

    do_u, do_d, do_l, do_ll = do_up, do_down, do_list, do_longlist
    do_w = do_bt = do_where
    do_c = do_cont = do_EOF = do_continue
    do_q = do_exit = do_quit
