"""A seccomp filter for what Landlock leaves open: sockets, file metadata, IPC and other processes."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Sequence

from packhouse_workers.sandbox import linux

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Numbers on x86_64, then on aarch64, which lacks some of the older calls.
# fmt: off
NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bind": (49, 200), "bpf": (321, 280), "chmod": (90, None), "chown": (92, None),
    "clone": (56, 220), "clone3": (435, 435), "connect": (42, 203), "fallocate": (285, 47),
    "fanotify_init": (300, 262), "fchmod": (91, 52), "fchmodat": (268, 53), "fchown": (93, 55),
    "fchownat": (260, 54), "fcntl": (72, 25), "fremovexattr": (199, 16), "fsetxattr": (190, 7),
    "futimesat": (261, None), "getxattr": (191, 8), "inotify_add_watch": (254, 27),
    "io_uring_enter": (426, 426), "io_uring_register": (427, 427), "io_uring_setup": (425, 425),
    "ioctl": (16, 29), "ioprio_set": (251, 30), "keyctl": (250, 219), "kill": (62, 129),
    "lchown": (94, None), "lgetxattr": (192, 9), "lremovexattr": (198, 15), "lsetxattr": (189, 6),
    "memfd_create": (319, 279), "memfd_secret": (447, 447), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "msgctl": (71, 187), "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189),
    "perf_event_open": (298, 241), "pidfd_getfd": (438, 438), "pidfd_send_signal": (424, 424),
    "prctl": (157, 167), "prlimit64": (302, 261), "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271), "ptrace": (101, 117), "removexattr": (197, 14),
    "request_key": (249, 218), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122), "sched_setattr": (314, 274), "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119), "semctl": (66, 191), "semget": (64, 190), "semop": (65, 193),
    "semtimedop": (220, 192), "setns": (308, 268), "setpgid": (109, 154), "setpriority": (141, 140),
    "setsid": (112, 157), "setxattr": (188, 5), "shmat": (30, 196), "shmctl": (31, 195), "shmget": (29, 194),
    "socket": (41, 198), "socketpair": (53, 199), "syslog": (103, 116), "tgkill": (234, 131),
    "tkill": (200, 130), "unshare": (272, 97), "userfaultfd": (323, 282), "utime": (132, None),
    "utimensat": (280, 88), "utimes": (235, None), "seccomp": (317, 277),
}
_DENIED = (
    "socket", "bind", "connect", "io_uring_setup", "io_uring_enter", "io_uring_register",
    "ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "perf_event_open", "bpf", "syslog",
    "add_key", "request_key", "keyctl", "unshare", "setns", "userfaultfd", "seccomp",
    "inotify_add_watch", "fanotify_init", "mq_open", "mq_unlink", "msgctl", "msgget", "msgrcv", "msgsnd",
    "semctl", "semget", "semop", "semtimedop", "shmat", "shmctl", "shmget",
    "memfd_create", "memfd_secret",  # memory that RSS doesn't show
    "setsid", "setpgid",  # so that one signal ends every descendant at once
)
_UNSUPPORTED = (
    "fallocate", "getxattr", "lgetxattr", "setxattr", "lsetxattr", "fsetxattr",
    "removexattr", "lremovexattr", "fremovexattr",
)
# A filter can't see paths, and copying a file calls these: they succeed and change nothing.
_IGNORED = (
    "chmod", "fchmodat", "chown", "fchown", "lchown", "fchownat",
    "utime", "utimes", "futimesat", "setpriority", "ioprio_set",
    "sched_setattr", "sched_setparam", "sched_setscheduler",
)
# fmt: on
_FIRST_UNREVIEWED = 451  # later calls, and the x32 range, look absent, so libc falls back on older ones
_HARMLESS_IOCTLS = (0x5401, 0x541B, 0x5421, 0x5450, 0x5451)  # TCGETS, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_NEW_NAMESPACES = 0x7E020000
_SOCK_STREAM, _F_SETOWN, _F_SETOWN_EX, _F_SETLEASE = 1, 8, 15, 1024

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _ERRNO, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_SET_FILTER, _NEW_LISTENER = 1, 8
_DENY = _ERRNO | errno.EPERM
_WORD = 0xFFFFFFFF

Code = list[bytes]


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value & _WORD)


def _by_argument(index: int, values: Sequence[int], then: int, otherwise: int, mask: int = _WORD) -> Code:
    tests = [_step(_IF_EQUAL, value, len(values) - place) for place, value in enumerate(values)]
    load = [_step(_LOAD, 16 + 8 * index), _step(_AND, mask)]
    return [*load, *tests, _step(_RETURN, otherwise), _step(_RETURN, then)]


def _rules(*, guard_signals: bool) -> dict[str, Code]:
    rules = {name: [_step(_RETURN, _DENY)] for name in _DENIED}
    rules |= {name: [_step(_RETURN, _ERRNO | errno.ENOTSUP)] for name in _UNSUPPORTED}
    rules |= {name: [_step(_RETURN, _ERRNO)] for name in _IGNORED}
    by_descriptor = [_step(_LOAD, 24), _step(_IF_EQUAL, 0, 0, 1), _step(_RETURN, _ERRNO)]
    rules |= {
        "fchmod": [_step(_RETURN, _NOTIFY)],  # see modes.py
        # Ignored too, except "now" on a path: told that it worked, `Path.touch` would create nothing.
        "utimensat": [*by_descriptor, *_by_argument(2, [0], _DENY, _ERRNO)],
        "clone3": [_step(_RETURN, _ERRNO | errno.ENOSYS)],  # its flags are behind a pointer
        "clone": _by_argument(0, [0], _ALLOW, _DENY, mask=_NEW_NAMESPACES),
        # asyncio needs a pair; a datagram pair could send to any named socket.
        "socketpair": _by_argument(1, [_SOCK_STREAM], _ALLOW, _DENY, mask=0xF),
        "ioctl": _by_argument(1, _HARMLESS_IOCTLS, _ALLOW, _ERRNO | errno.ENOTTY),
        "fcntl": _by_argument(1, [_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE], _DENY, _ALLOW),
        "prctl": _by_argument(0, [linux.PR_SET_PDEATHSIG, linux.PR_SET_DUMPABLE], _DENY, _ALLOW),
        "prlimit64": _by_argument(0, [0], _ALLOW, _DENY),
        "sched_setaffinity": _by_argument(0, [0], _ALLOW, _ERRNO),
    }
    if guard_signals:
        me = os.getpid()
        for name in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):
            rules[name] = _by_argument(0, [me], _ALLOW, _DENY)
        rules["pidfd_send_signal"] = [_step(_RETURN, _DENY)]
    return rules


def restrict(*, guard_signals: bool) -> int:
    """Returns the descriptor on which calls to `fchmod` wait for an answer.

    `guard_signals` lets the process signal only itself, for kernels whose Landlock can't scope them.
    """
    machine = platform.machine()
    column = list(ARCHITECTURES).index(machine)
    code = [
        _step(_LOAD, 4),
        _step(_IF_EQUAL, ARCHITECTURES[machine], 1),
        _step(_RETURN, _KILL),
        _step(_LOAD, 0),
        _step(_IF_AT_LEAST, _FIRST_UNREVIEWED, 0, 1),
        _step(_RETURN, _ERRNO | errno.ENOSYS),
    ]
    for name, rule in _rules(guard_signals=guard_signals).items():
        if (number := NUMBERS[name][column]) is not None:
            code += [_step(_IF_EQUAL, number, 0, len(rule)), *rule]
    code.append(_step(_RETURN, _ALLOW))
    program = ctypes.create_string_buffer(b"".join(code))
    header = struct.pack("HP", len(code), ctypes.addressof(program))
    return linux.call("syscall", NUMBERS["seccomp"][column], _SET_FILTER, _NEW_LISTENER, header)
