"""The scratch folder of a check. It is deleted, and every process started from it is ended, however the check ends."""

import contextlib
import fcntl
import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from pathlib import Path

from gpu_repro.execute.backends.process_cleanup import end_processes

PREFIX = "gpu-repro-"
KEEP = ".keep"  # marks a folder whose files stay
HURRIED_SECONDS = 2  # GitHub allows a cancelled step about 7 in all
ROOM_BYTES = 1 << 18
THREADS, FILES_PER_THREAD = 16, 1000
# The clean-up process waits for a line from us. If its input ends without one, we died or left in a hurry.
CLEANUP_SCRIPT = 'read -r line || exec "$0" -m gpu_repro.execute.workspace.scratch "$1"'


@contextlib.contextmanager
def scratch_folder(keep: bool = False) -> Iterator[Path]:
    """Make the folder, and clear up after the block. With `keep`, the processes are ended and the files stay."""
    _clear_abandoned_folders()
    folder = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    with contextlib.ExitStack() as stack:
        timeout = None
        try:
            if keep:
                (folder / KEEP).touch()
            stack.enter_context(_cleanup_process(folder))
            stack.enter_context(_owner_lock(folder))
            yield folder
        except KeyboardInterrupt:
            timeout = HURRIED_SECONDS
            raise
        finally:
            clearing = threading.Thread(target=_clear, args=(folder,), daemon=True)
            clearing.start()
            clearing.join(timeout)


def require_room(folder: Path) -> None:
    """Raise OSError if the disk is full. Whatever a run wrote there may then be cut short."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(ROOM_BYTES))


def remove_tree(folder: Path) -> None:
    """Delete a folder as far as possible, including its read-only parts, and follow no symlinks."""
    if not folder.is_symlink():
        _unlink_in_parallel([f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names])
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the script made something read-only
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def _unlink_in_parallel(paths: list[str]) -> None:
    """Delete many files from several threads. Each may take a millisecond of waiting, as with `discard` mounts."""

    def unlink(share: list[str]) -> None:
        for path in share:
            with contextlib.suppress(OSError):
                os.unlink(path)

    if count := min(len(paths) // FILES_PER_THREAD, THREADS):
        # Not ThreadPoolExecutor: Python waits for its threads at exit, and a cancelled job has only seconds to end.
        with ThreadPool(count) as pool:
            pool.map(unlink, [paths[start::count] for start in range(count)])


def _clear(folder: Path) -> None:
    """End the processes that were started from a scratch folder, and delete it unless it is to be kept."""
    end_processes(lambda marker: marker.startswith(os.path.join(folder, "")))
    if (folder / KEEP).exists():
        _owner_file(folder).unlink(missing_ok=True)  # later checks then leave it alone
    else:
        remove_tree(folder)


@contextlib.contextmanager
def _cleanup_process(folder: Path) -> Iterator[None]:
    """Keep a process waiting during the block, which clears the folder if we do not get to."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", CLEANUP_SCRIPT, sys.executable, folder],
        cwd=Path(__file__).parents[3],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        if not folder.exists() or (folder / KEEP).exists():
            process.communicate(b"\n")
        elif process.stdin is not None:
            process.stdin.close()


def _owner_file(folder: Path) -> Path:
    return folder / f".owner-{socket.gethostname()}"  # a lock may not reach another machine


@contextlib.contextmanager
def _owner_lock(folder: Path) -> Iterator[None]:
    """Lock the folder during the block, so that other checks can tell that it is not abandoned."""
    with (folder / ".owner").open("w") as file:
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.flock(file, fcntl.LOCK_EX)
            os.rename(file.name, _owner_file(folder))
        yield


def _clear_abandoned_folders() -> None:
    """Clear the folders of checks that were killed together with their clean-up processes."""
    for folder in Path(tempfile.gettempdir()).resolve().glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
                with _owner_file(folder).open("r+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _clear(folder)


if __name__ == "__main__":
    _clear(Path(sys.argv[1]))
