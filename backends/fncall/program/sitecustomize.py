"""PID 1 of a Python cell: forker.c, from inside an interpreter that has its modules loaded.

The cell runs `python3 main.py`, and Python imports this while it starts. The import never ends in PID 1. It ends in
each child, where Python then runs main.py itself. So tracebacks, exit codes and `__main__` are the real ones.
"""
import atexit
import gc
import os
import sys
import _signal
import _thread

DESK = "/dev/shm"
ORDER_FD, REPORT_FD = 3, 4
READY, ENDED, SWEPT, FAILED = range(4)
WAIT_FOR_ALL = 0x40000000


def report(kind, value=0):
    return kind.to_bytes(4, sys.byteorder) + value.to_bytes(4, sys.byteorder)


def step_aside():
    """Takes this file off the path, and runs the image's own sitecustomize in its place."""
    hook, _, rest = os.environ.pop("PYTHONPATH").partition(":")
    if rest:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(hook)
    sys.path_importer_cache.pop(hook, None)
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = own
    return own


def preload(names):
    for name in names:
        try:
            __import__(name)
        except Exception:
            pass  # A program that imports it gets the error itself.


def is_source(module):
    return str(getattr(module, "__file__", "")).endswith(".py")


def modules_added():
    """Even reading an object copies its page, so this stops at `site`, whose import ended after the fork."""
    added = []
    for name in reversed(sys.modules):
        if name == "site":
            return added
        added.append(name)


def flush():
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None and not getattr(stream, "closed", False):
            stream.flush()


def leave_early():
    """The last exit handler. Taking the loaded modules apart would copy most pages, and doubles a short run.

    It acts only if main.py ran to its end, which Python shows by removing `__file__`, and left nothing to finalize.
    Whenever it returns, Python ends in the usual way.
    """
    try:
        main = vars(sys.modules["__main__"])
        if "__file__" in main or "__cached__" in main or "__spec__" not in main:
            return
        if hasattr(sys, "last_value") or _thread._count() > 0 or os.getpid() != program_id:
            return
        # An extension may have buffers or exit handlers of its own.
        if not all(is_source(sys.modules[name]) for name in modules_added()):
            return
        # These are the program's objects, since the rest are frozen. An open file has a finalizer too.
        if any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects()))):
            return
        flush()
        os._exit(0)
    except BaseException:
        return


def redirect(name, flags, target):
    fd = os.open(DESK + name, flags)
    os.dup2(fd, target)
    os.close(fd)


def become_program():
    fd = os.open(DESK + "/order", os.O_RDONLY)
    account, merge, count, *words = os.read(fd, os.fstat(fd).st_size).split(b"\0")[:-1]
    os.close(fd)
    user, group, *groups = map(int, account.split())
    redirect("/stdin", os.O_RDONLY, 0)
    redirect("/stdout", os.O_WRONLY, 1)
    redirect("/stdout" if merge == b"1" else "/stderr", os.O_WRONLY, 2)
    os.chroot(DESK + "/root")
    os.chdir("/call")
    os.setsid()
    os.setgroups(groups)
    os.setresgid(group, group, group)
    os.setresuid(user, user, user)
    arguments = words[: int(count)]
    for variable in words[int(count) :]:
        name, _, value = variable.partition(b"=")
        os.environb[name] = value
    if len(arguments) > 2:
        sys.argv += map(os.fsdecode, arguments[2:])
    # A file of the call that is named like a loaded module must hide it, which takes a new interpreter.
    for name in os.listdir("."):
        if name != sys.argv[0] and name.partition(".")[0] in sys.modules:
            os.set_inheritable(REPORT_FD, False)
            os.close(ORDER_FD)
            os.execv(sys.executable, arguments)
    # `random` seeds itself after a fork.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    os.closerange(ORDER_FD, REPORT_FD + 1)


def sweep(program):
    ended, status = os.wait()
    while ended != program:
        ended, status = os.wait()
    try:
        os.kill(-1, _signal.SIGKILL)
    except ProcessLookupError:
        os.write(REPORT_FD, report(ENDED, status) + report(SWEPT))
        return
    os.write(REPORT_FD, report(ENDED, status))
    try:
        while True:
            os.waitpid(-1, WAIT_FOR_ALL)
    except ChildProcessError:
        os.write(REPORT_FD, report(SWEPT))


def serve():
    """Returns in each child."""
    # PID 1 gets only the signals that it has a handler for.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    os.write(REPORT_FD, report(READY))
    try:
        while os.read(ORDER_FD, 1):
            program = os.fork()
            if program == 0:
                return become_program()
            sweep(program)
    except BaseException as error:
        os.write(REPORT_FD, report(FAILED, getattr(error, "errno", 0) or 0))
    os._exit(125)


may_leave_early = (3, 8) <= sys.version_info < (3, 14) and atexit._ncallbacks() == 0
# Frozen objects are never collected, and so what they hold would never be finalized.
atexit.register(gc.unfreeze)
if may_leave_early:
    atexit.register(leave_early)
this_module = step_aside()
preload(os.environ.pop("ROLLBOX_PRELOAD").split())
flush()
gc.collect()
gc.freeze()
serve()
program_id = os.getpid()
