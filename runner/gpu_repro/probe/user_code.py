"""Tell the user's code from libraries, and find the innermost line of it on the stack."""

import os
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import TypedDict

from .protocol.settings import LibraryFrame, Site

PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
OUR_CODE = (PROBE, os.path.join(os.path.dirname(os.path.dirname(PROBE)), "notebook", ""))
STDLIB = os.path.dirname(os.__file__) + os.sep
INSTALLED = "-packages/"  # in the path of every installed module
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/log/")
# Which task a worker of these gets is a matter of chance.
POOLS = ("multiprocessing.pool", "concurrent.futures.process", "loky.process_executor")


def frames_outside_probe() -> Iterator[FrameType]:
    """Yield the frames of the current stack that are not ours, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(OUR_CODE):
            yield frame
        frame = frame.f_back


def calling_modules() -> Iterator[str]:
    """Yield the module names up the stack, starting with the one that called the patched function."""
    return (str(frame.f_globals.get("__name__")) for frame in frames_outside_probe())


class Place(TypedDict):
    """Where an event happens."""

    site: Site | None
    frame: LibraryFrame | None


class Sites(dict[str, str | None]):
    """Finds lines of the user's code.

    As a dict, it maps a code object's file name to the name that we report, or to None for a library's file.
    """

    def __init__(self, roots: list[str]) -> None:
        super().__init__()
        self._script = os.path.abspath(sys.argv[0]) if sys.argv else ""  # `__main__` forgets it at exit
        self._roots = [os.path.join(form(root), "") for root in roots for form in (str, os.path.realpath)]

    def __missing__(self, filename: str) -> str | None:
        name = self[filename] = self._classify(filename)
        return name

    def _classify(self, filename: str) -> str | None:
        """Return the name to report for a file of the user's, which is relative if it lies in the project."""
        path = os.path.abspath(filename)
        if path.startswith((*OUR_CODE, STDLIB)) or _installed(path) or not os.path.isfile(path):
            return None
        for root in self._roots:
            if path.startswith(root):
                return path[len(root) :]
        if path.lower().endswith(".ipynb"):
            return path
        # A script outside the project is still the user's, and so are the modules beside it.
        main = getattr(sys.modules.get("__main__"), "__file__", None)
        return path if main and os.path.dirname(path) == os.path.dirname(os.path.abspath(main)) else None

    def innermost(self, frame: FrameType | None) -> Site | None:
        """Return the first line of the user's code from `frame` outwards."""
        while frame is not None:
            if (name := self[frame.f_code.co_filename]) is not None:
                return Site(name, frame.f_lineno or frame.f_code.co_firstlineno)
            frame = frame.f_back
        return None

    def here(self) -> Site | None:
        """Return the innermost line of the user's code on the current stack."""
        return self.innermost(sys._getframe(1))

    def library(self, frame: FrameType | None, skip: tuple[str, ...] = ()) -> LibraryFrame | None:
        """Return the first frame of an installed package between `frame` and the user's code, if there is one."""
        while frame is not None and self[frame.f_code.co_filename] is None:
            if is_library(frame) and (found := library_frame(frame)).package not in skip:
                return found
            frame = frame.f_back
        return None

    def place(self) -> Place:
        """Return the user's line on the current stack, and the library through which it got here."""
        return Place(site=self.here(), frame=self.library(sys._getframe(1), skip=("torch",)))

    def main_script(self) -> str | None:
        """Name the file that was started, or else the first of the user's that was imported."""
        if notebook := next(iter(self.notebooks()), None):
            return notebook
        paths = (self._script, *map(file_of, list(sys.modules.values())))
        return next((name for path in paths if path.endswith(".py") and (name := self[path])), None)

    def caller(self) -> Site | None:
        """Return the user's line that called the function in which `here` lies."""
        frames = (frame for frame in frames_outside_probe() if self[frame.f_code.co_filename] is not None)
        inner = next(frames, None)
        if inner is None or inner.f_code.co_name == "<module>":
            return None
        return self.innermost(next(frames, None))

    def loaded_sources(self) -> dict[str, bytes]:
        """Return the source of each of the user's modules that this process has imported, by its name."""
        sources = {}
        for path in {self._script, *map(file_of, list(sys.modules.values()))}:
            if path.endswith(".py") and (name := self[path]) is not None:
                with open(path, "rb") as file:
                    sources[name] = file.read()
        return sources | {name: code.encode(errors="replace") for name, code in self.notebooks().items()}

    def notebooks(self) -> dict[str, str]:
        """Return the code of the notebook that is running, by its name. Its runner has put it in `linecache`."""
        cached = list(getattr(sys.modules.get("linecache"), "cache", {}).items())
        notebooks = ((self[path], entry[2]) for path, entry in cached if path.lower().endswith(".ipynb"))
        return {name: "".join(lines) for name, lines in notebooks if name}

    def is_import(self, site: Site) -> bool:
        """Whether that line is an import statement."""
        import linecache

        line = linecache.getline(os.path.join(self._roots[0], site.file), site.line)
        return line.lstrip().startswith(("import ", "from "))

    def importing_library(self) -> bool:
        """Whether the innermost user line is only waiting for an import to finish."""
        for frame in frames_outside_probe():
            if self[frame.f_code.co_filename] is not None:
                return False
            if frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
                return True
        return False


def is_library(frame: FrameType) -> bool:
    """Whether a frame that is not the user's belongs to an installed package, and not to Python or to us."""
    path = frame.f_code.co_filename
    return not path.startswith((*OUR_CODE, "<")) and (INSTALLED in path or not path.startswith(STDLIB))


def library_frame(frame: FrameType) -> LibraryFrame:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    package, parts = module.partition(".")[0], code.co_filename.split(os.sep)
    depth = module.count(".") + 1 + (parts[-1] == "__init__.py")
    return LibraryFrame(
        package, "/".join(parts[-depth:]), frame.f_lineno or 0, getattr(code, "co_qualname", code.co_name)
    )


def file_of(module: object) -> str:
    """Return a module's `__file__`, without the attribute access that would make a lazy module load itself."""
    if not isinstance(module, ModuleType):
        return ""
    return str(object.__getattribute__(module, "__dict__").get("__file__"))


def _installed(path: str) -> bool:
    """Whether a file belongs to an installed package, or is a launcher beside the interpreter, such as torchrun."""
    launcher = os.path.dirname(path) == os.path.dirname(sys.executable)
    return launcher or not LIBRARY_FOLDERS.isdisjoint(path.split(os.sep))
