"""What a child does to itself before it runs a program: no privileges, Landlock rules and a seccomp filter.

A program reads the interpreter and system libraries, and writes only in its own folder. Only the rights of
Landlock's ABI 2 (Linux 5.19) are used, so it behaves alike on every kernel. The filter covers what later
versions added: truncation, ioctl, the network and signals.

Landlock's three calls are made here, in 0.5 ms of CPU a program. The package `landlock` takes 1.5 ms, and
`py-landlock` loads modules that add 0.4 ms to every fork.
"""

import ctypes
import os
import signal
import site
import struct
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress

from evalrun.sandbox.protocol import OWN_PID

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION = _PATH_BENEATH = 1

_WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 1, 1 << 2, 1 << 3
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_FILE, _REFER = 1 << 4, 1 << 5, 1 << 7, 1 << 8, 1 << 13
_MAKE_SYMLINK = 1 << 12
_READ = _READ_FILE | _READ_DIR
_OWN = _READ | _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _MAKE_SYMLINK | _REFER

_SYSTEM_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/dev/zero", "/dev/random", "/dev/urandom")

_libc = ctypes.CDLL(None, use_errno=True)
_syscall, _prctl, _capset = _libc.syscall, _libc.prctl, _libc.capset


class Confinement:
    """Prepared once in the zygote, and enforced in each child."""

    def __init__(self, seccomp_filter: bytes) -> None:
        self._filter = seccomp_filter
        version = _landlock(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION)
        self._handled = (_REFER << 1 if version >= 2 else _REFER) - 1
        python = (sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", *site.getsitepackages())
        rights = dict.fromkeys((*python, *_SYSTEM_FOLDERS), _READ) | dict.fromkeys(_SYSTEM_FILES, _READ_FILE)
        rights[os.devnull] = _READ_FILE | _WRITE_FILE
        self._shared = [(os.open(path, os.O_PATH), rights[path]) for path in rights if os.path.exists(path)]

    def enforce(self, folder: str) -> None:
        _drop_privileges()
        self._restrict_files(folder)
        self._restrict_calls()

    def _restrict_files(self, folder: str) -> None:
        ruleset = _landlock(_CREATE_RULESET, struct.pack("Q", self._handled), 8, 0)
        for descriptor, rights in (*self._shared, (os.open(folder, os.O_PATH), _OWN)):
            rule = struct.pack("=Qi", rights & self._handled, descriptor)
            _landlock(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        _landlock(_RESTRICT_SELF, ruleset, 0)

    def _restrict_calls(self) -> None:
        instructions = self._filter.replace(struct.pack("I", OWN_PID), struct.pack("I", os.getpid()))
        address = ctypes.cast(ctypes.c_char_p(instructions), ctypes.c_void_p).value
        program = struct.pack("HP", len(instructions) // 8, address)
        _control("seccomp", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program)


def hide(places: Iterable[str]) -> set[str]:
    """This thread, and all that it starts, can no longer read these, nor other processes' environments.

    Landlock only allows, so all that lies beside them and beside their folders is allowed. Gives those
    folders, since what is made in them later is not.
    """
    hidden = {os.path.realpath(each) for each in places if os.path.exists(each)}
    above = {"/"}
    for path in hidden:
        while (path := os.path.dirname(path)) not in above:
            above.add(path)
    # Without a rule for it, no file could move between two folders.
    moving = _REFER if _landlock(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION) >= 2 else 0
    ruleset = _landlock(_CREATE_RULESET, struct.pack("Q", _READ_FILE | moving), 8, 0)
    allowed = [] if hidden else ["/"]
    for folder in above if hidden else ():
        if not any(f"{folder}/".startswith(f"{each}/") for each in hidden):
            with suppress(PermissionError):
                allowed += [each.path for each in os.scandir(folder) if not each.is_symlink()]
    for path in set(allowed) - hidden - (above if hidden else set()):
        with suppress(OSError):  # it is gone, or out of reach anyway
            descriptor = os.open(path, os.O_PATH)
            try:
                rights = _READ_FILE | (moving if os.path.isdir(path) else 0)
                _landlock(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            finally:
                os.close(descriptor)
    try:
        _drop_privileges(_CAP_DAC_OVERRIDE)  # root still reaches the files that it reached
    except OSError:
        _drop_privileges()
    _landlock(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    return above if hidden else set()


def die_with_parent() -> None:
    _control("PR_SET_PDEATHSIG", _PR_SET_PDEATHSIG, signal.SIGKILL)


def _drop_privileges(kept: int = 0) -> None:
    """For good, and as root too. It also turns off core dumps, which a helper on the host would receive."""
    _checked("capset", _capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("II16x", kept, kept)))
    _control("PR_SET_NO_NEW_PRIVS", _PR_SET_NO_NEW_PRIVS, 1)
    _control("PR_SET_DUMPABLE", _PR_SET_DUMPABLE, 0)


def _landlock(*arguments: int | bytes | None) -> int:
    return _checked("Landlock", _syscall(*map(_word, arguments)))


def _control(what: str, option: int, first: int, second: int | bytes = 0) -> None:
    _checked(what, _prctl(*map(_word, (option, first, second, 0, 0))))


def _word(value: int | bytes | None) -> ctypes.c_long | bytes | None:
    return ctypes.c_long(value) if isinstance(value, int) else value


def _checked(what: str, result: int) -> int:
    if result < 0:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")
    return result
