"""What tinygrad's errors mean. Each function knows one family, and gives None for the others."""

import re
from collections.abc import Iterator, Sequence

from ..units import show_size
from .frames import activity, backend, is_our_fault, site
from .text import brief, mask
from .tracebacks import Chain, Raised
from .verdict import Kind, Verdict, verdict

# Driver codes that mean a kernel broke the device's context, that memory ran out, that a kernel
# could not be built, or that there is no device to be had. From cuda.h and cl.h.
DRIVER_CODES = {
    "CUDA": {
        "device-fault": {214, 220, 700, 702, 710, 714, 715, 716, 717, 718, 719, 999},
        "out-of-memory": {2},
        "compile-error": {200, 209, 218},
        "setup-error": {3, 34, 35, 36, 46, 100, 101, 217, 221, 222, 800, 802, 803, 804, 805},
    },
    "OpenCL": {"device-fault": {-5, -14}, "out-of-memory": {-4, -6}, "setup-error": {-1, -2, -3, -1001}},
}
DRIVER_ERROR = re.compile(r"(?:(CUDA|OpenCL) Error|module load failed with status code) (-?\d{1,5})[,:] ?(.*)")
FAULTS = [
    (re.compile(r"MMU fault: 0x\w+ \| (NV_PFAULT\w+) \| (\w+)"), lambda m: f"NV MMU fault: {m[1]}, {m[2]}"),
    (re.compile(r"MMU fault: 0x\w+ \| (.*)"), lambda m: f"AMD MMU fault: {flags(m[1]) or 'no reason given'}"),
    (re.compile(r"HW fault: (.*)"), lambda m: "AMD hardware fault: " + " ".join(re.findall(r"reset_\w+=\d+", m[1]))),
    (re.compile(r"SM \d+ fault: esr=\w+ warp_esr=(0x\w+|\d+)"), lambda m: f"NV SM fault {sm_error(m[1])}"),
    (re.compile(r"am \S+: \w*PROTECTION_FAULT_STATUS"), lambda m: "AM protection fault"),
    (re.compile(r"Memory access fault by GPU .* Reason: ([\w -]+)"), lambda m: f"AMD memory access fault: {m[1]}"),
    (re.compile(r"CommandBufferCallbackError(Hang|PageFault|Timeout)"), lambda m: f"Metal command buffer: {m[1]}"),
    (re.compile(r"am \S+: sq_intr: error ?(\(\w+\))?"), lambda m: f"AM shader error {m[1] or ''}"),
]
STOPPED = re.compile(
    r"Device fault detected|Device is in error state|GPU failed to drain USB|Timeout waiting for RPC response"
)
# The machine is not ready, or another program has taken the card down. Some come as a MemoryError or a CompileError.
MACHINES_FAULT = re.compile(
    r"resizable BAR option|have P2P enabled|P2P mapping not supported|Cannot access PCI device|Driver is bound to"
    r"|Please run .* manually|Failed to lock memory|Malformed state\. Use|requires stable power state|^no pcie$"
    r"|comgr not available|Failed to connect to TinyGPU|Cannot allocate a new command queue|No RDMA found"
    r"|NV_ERR_INSUFFICIENT_PERMISSIONS|Insufficient Permissions|RequestAdapterStatus_\w+\]"
    r"|CommandBufferCallbackError(InnocentVictim|SubmissionsIgnored|AccessRevoked)"
    r"|cannot open source file \"(cuda_\w+|vector_types|mma)\.h|'hip/[\w/]+\.h' file not found"
    r"|invalid value for --gpu-architecture|NVRTC_ERROR_BUILTIN_OPERATION_FAILURE"
)
WAIT_TIMEOUT = re.compile(r"Wait timeout: \d+ ms!(?: \(the signal is not set to (\d+), but (\d+)\))?")
SYNC_FAILED = re.compile(r"\b([A-Z]+(?::\d+)?) synchronization failed before finalizing: ?(.*)")
UNSUPPORTED = re.compile(
    r"failed to load library (llvm|mesa)|no atomics for device|is not supported on this target"
    r"|unknown type name '(__bf16|_Float16)'|backend requires LLVM >= \d+|Unsupported arch: \w+"
    r"|Failed to import (\w+\.)?\w+ \d+\.\d+\.\d+|\[emu\] (Failed to compile|unimplemented)"
)
SET_UP = re.compile(
    r"Failed to acquire lock file|No (interface|renderer) for \S+ is available|no usable devices|No device found for"
    r"|does not exist \(\d+ devices? available|invalid visibility filter|has no (renderer|interface) '"
    r"|is deprecated, use|failed to load library|No space left on device|Disk quota exceeded|database or disk is full"
    r"|Too many open files"
    r"|(No such file or directory|Permission denied|Device or resource busy): '(/dev/|/sys/|clang|nvcc|hipcc)"
)
NOT_BUILT = re.compile(
    r"failed to (render|encode) [\w.]+|UOp verification failed( at \d+ on [\w.]+)?|undefined symbol:? '?\w+'?"
    r"|infinite loop in \w+"
)
DRIVER_WORDS = {"CUDA": "CUDA", "NV": r"rm_alloc|uvm returned|NV_ERR", "METAL": "Metal|kIOGPU", "CL": "OpenCL"}
NOT_PYTHON = ("SyntaxError", "IndentationError", "TabError")
MISTAKES = ("ImportError", "ModuleNotFoundError", "NameError", *NOT_PYTHON)


def flags(fields: str) -> str:
    return ", ".join(re.findall(r"(\w+)=[1-9]", fields))


def sm_error(register: str) -> str:
    return f"{int(register.lower().removeprefix('0x') or '0', 16) & 0xFFFF:#x}"  # the upper bits name the warp


def driver_error(line: str) -> Verdict | None:
    if not (match := DRIVER_ERROR.search(line)):
        return None
    driver = match[1] or "CUDA"
    name = next((name for name, codes in DRIVER_CODES[driver].items() if int(match[2]) in codes), "crash")
    return verdict(name, f"{driver} error {match[2]}: {match[3]}", f"{driver} error {match[2]}")


def fault(line: str) -> Verdict | None:
    for pattern, title in FAULTS:
        if match := pattern.search(line):
            return verdict("device-fault", title(match), detail=line)  # type: ignore[no-untyped-call]
    found = driver_error(line)
    return found if found and found.verdict == "device-fault" else None


def silent_fault(raised: Raised) -> Verdict | None:
    """tinygrad saw the device stop, and had nothing to say about why."""
    if raised.message.startswith("Device hang detected"):
        return verdict("device-fault", "AM device hang detected")
    if stopped := STOPPED.match(raised.message):
        return verdict("device-fault", stopped[0])
    if not raised.message and raised.frames and raised.frames[-1].function == "on_device_hang":
        return verdict("device-fault", f"{backend(raised.frames)} device stopped with an empty fault report")
    return None


def wait_timeout(line: str, raised: Raised | None, device_kind: str) -> Verdict | None:
    if not (match := WAIT_TIMEOUT.search(line)):
        return None
    frames = raised.frames if raised else []
    what = "timed out on a signal that had arrived" if match[1] and match[1] == match[2] else "wait timeout"
    during = f" during {activity(frames)}" if activity(frames) else ""
    return verdict("hang", f"{device_kind or backend(frames) or 'device'} {what}{during}", detail=line)


def broken_at_exit(line: str) -> Verdict | None:
    if not (match := SYNC_FAILED.search(line)):
        return None
    kind, message = match[1].partition(":")[0], match[2]
    if not message:
        return verdict("device-fault", f"{kind} device stopped with an empty fault report")
    known = wait_timeout(message, None, kind) or silent_fault(Raised("", [message], []))
    return known or verdict("device-fault", f"{kind} failed at exit: {mask(message)}")


def out_of_memory(chain: Chain) -> Verdict | None:
    """tinygrad wraps any failure of an allocation in MemoryError, so the cause decides."""
    cause, text = chain.root, "\n".join(raised.message for raised in chain.all)
    driver = driver_error(cause.message)
    if not (
        any(raised.kind.endswith("MemoryError") and not raised.caused for raised in chain.all)
        or (driver and driver.verdict == "out-of-memory")
        or re.search(r"\[Errno 12\]|NO_MEMORY|out ?of ?memory", cause.message, re.IGNORECASE)
        or "no memory is available" in text
    ):
        return None
    asked = re.search(
        r"(?:Allocation of|allocate) ([\d.]+ ?\w+)(?: failed on ([A-Z]+)(:\d+)?)?", chain.links[-1].message
    )
    named = next((kind for kind, words in DRIVER_WORDS.items() if re.search(words, text)), None)
    kind = (asked and asked[2]) or backend(cause.frames) or named or "the host"
    place = "the host" if kind == "CPU" else kind
    device = asked[2] + (asked[3] or "") if asked and asked[2] else None
    return verdict("out-of-memory", f"cannot allocate {asked[1] if asked else 'memory'} on {place}", place, device)


def refused_buffer(lines: Sequence[str]) -> Verdict | None:
    """Mesa says so on several lines, and then may go on to die in any way."""
    said = "\n".join(line for line in lines if "amdgpu: " in line)
    match = re.search(r"Failed to allocate a buffer:\n.*size *: (\d{1,20}) bytes", said)
    return match and verdict("out-of-memory", f"cannot allocate {show_size(int(match[1]))} through Mesa", "Mesa")


def not_the_runs_fault(chain: Chain) -> Verdict | None:
    line = next((line for line in compiler_lines(chain) if MACHINES_FAULT.search(line)), None)
    return verdict("setup-error", brief(line), mask(line)) if line else None


def compiler_lines(chain: Chain) -> list[str]:
    """clang writes to stderr before the traceback; the others are quoted in the exception."""
    before = chain.preamble if chain.root.kind == "CalledProcessError" else []
    return [*before, *(line for raised in chain.all for line in raised.lines)]


def set_up(chain: Chain) -> Verdict | None:
    messages = [raised.message for raised in chain.members + chain.links]
    for line in messages + compiler_lines(chain):
        if match := UNSUPPORTED.search(line):
            return verdict("unsupported", brief(line.rpartition("error: ")[2]), match[0])
    # Of a group's members, a lock held by someone else explains more than an interface that is absent.
    for message in sorted(messages, key=lambda message: "acquire lock" not in message):
        if SET_UP.search(message):
            return verdict("setup-error", message, mask(message))
    root = chain.root
    lacks_module = root.kind == "ModuleNotFoundError" and not root.message.startswith("No module named 'tinygrad.")
    lacks_file = root.kind in ("FileNotFoundError", "PermissionError") and "/runtime/" not in str(root.frames[-1:])
    if lacks_module or lacks_file:
        return verdict("setup-error", root.message, mask(root.message))
    if is_mistake(root):
        return verdict("setup-error", f"{root.kind}: {brief(root.message)}", mask(root.message))
    return None


def is_mistake(error: Raised) -> bool:
    """Whether the script does not fit this tinygrad or is no Python, or a setting cannot be parsed."""
    theirs = [frame for frame in error.frames if frame.tinygrads and not frame.function.endswith("wrapper")]
    if theirs:
        return error.kind == "ValueError" and str(theirs[-1]) == "getenv (helpers.py)"
    if is_our_fault(error.frames) or (not error.frames and error.kind not in NOT_PYTHON):
        return False
    lacks_name = error.kind == "AttributeError" and "'NoneType'" not in error.message  # that may be tinygrad's answer
    wrong_call = error.kind == "TypeError" and re.search("(keyword|positional) argument", error.message)
    return bool(lacks_name or wrong_call) or error.kind in MISTAKES


def compile_error(chain: Chain) -> Verdict | None:
    root = chain.root
    if match := NOT_BUILT.search(root.message):
        where = f" in {root.frames[-1].file}" if match[1] and root.frames else ""
        return verdict("compile-error", re.sub(r" at \d+|'", "", match[0]) + where, detail=root.message)
    in_compiler = any(frame.tinygrads and frame.file.startswith("compiler_") for frame in root.frames)
    is_refused = root.message.startswith("Shader compilation failed")  # by WebGPU
    if (
        in_compiler
        or any(r.kind == "CompileError" for r in chain.all)
        or is_refused
        or "'-ffreestanding'" in root.message
    ):
        errors = (re.search(r"(?:\berror|fatal) {0,3}(?:#\w+(?:-D)?)?: +(.+)", line) for line in compiler_lines(chain))
        first = next((match[1] for match in errors if match), None)
        if first is None and root.kind == "CalledProcessError":
            first = "the compiler " + root.message.rpartition("' ")[2]
        # Types and names in quotes differ from kernel to kernel.
        identity = re.sub(r"""'[^']*'|"[^"]*\"""", "X", mask(first or root.message or root.kind))
        return verdict("compile-error", brief(first or root.message or root.kind), identity, detail=first or "")
    return None


def exception(chain: Chain) -> Verdict:
    root = chain.root
    where = f" in {place}" if (place := site(root.frames)) else ""
    if is_our_fault(root.frames):
        where = f" in {next(frame for frame in reversed(root.frames) if frame.ours)}"
        return verdict("setup-error", f"hcqfuzz's own fault: {root.kind}{where}: {mask(root.message)}")
    if driver := driver_error(root.message):
        return driver
    if re.search(r"Not equal to tolerance|Arrays are not (almost )?equal", "\n".join(root.lines[:3])):
        return verdict("wrong-result", f"values differ{where}")
    if root.kind == "PassTooSlow" and (name := re.search('"(.*)"', root.message)):  # in a reproducer's log
        return verdict("slow", root.message, f"pass {name[1]}", kind=Kind.SLOW_PASS)
    if root.kind == "RecursionError":  # it strikes in whichever frame is one too many
        repeated = [frame for frame in root.frames[-30:] if root.frames.count(frame) > 1]
        where = f" in {min(repeated)}" if repeated else where
        return verdict("crash", f"RecursionError{where}")
    start = f"{root.kind}{where}" + ": " * bool(root.message)
    return verdict("crash", start + brief(*root.lines), start + mask(root.message), detail=root.message)


def named_devices(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """(device or PCI address, what is said of it), for each line that names one."""
    for line in lines:
        if match := SYNC_FAILED.search(line) or re.search(r"\bam (\S+): (.*)", line):
            yield match[1], line
