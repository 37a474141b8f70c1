"""The processor that kernels are compiled for, and what its instruction set offers."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from papagan.errors import PapaganError

_AVX2 = {"avx", "avx2", "fma"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512vl", "avx512dq"}


@dataclass(frozen=True)
class InstructionSet:
    name: str
    cpu: str  # the oldest processor that has it, as LLVM names it
    features: frozenset[str]
    lanes: int  # of 32 bits, in a register
    byte_dot: str | None = None  # adds four products of an unsigned and a signed byte to each lane
    byte_pairs: tuple[str, str] | None = None  # the same in two steps, by way of 16 bits
    bfloat_dot: str | None = None


_VNNI_512 = "llvm.x86.avx512.vpdpbusd.512"
# The best comes first.
INSTRUCTION_SETS = (
    InstructionSet(
        "AVX-512 VNNI and BF16",
        "cooperlake",
        frozenset(_AVX512 | {"avx512vnni", "avx512bf16"}),
        16,
        byte_dot=_VNNI_512,
        bfloat_dot="llvm.x86.avx512bf16.dpbf16ps.512",
    ),
    InstructionSet("AVX-512 VNNI", "cascadelake", frozenset(_AVX512 | {"avx512vnni"}), 16, byte_dot=_VNNI_512),
    InstructionSet(
        "AVX-512",
        "skylake-avx512",
        frozenset(_AVX512),
        16,
        byte_pairs=("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
    ),
    InstructionSet("AVX-VNNI", "alderlake", frozenset(_AVX2 | {"avxvnni"}), 8, byte_dot="llvm.x86.avx512.vpdpbusd.256"),
    InstructionSet(
        "AVX2", "haswell", frozenset(_AVX2), 8, byte_pairs=("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
    ),
    InstructionSet("plain vectors", "generic", frozenset(), 4),
)


@dataclass(frozen=True)
class Target:
    cpu: str
    features: frozenset[str]
    instructions: InstructionSet

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A virtual machine can hide features that its processor's name implies, so the absent ones are named too.
        absent = sorted(set(_known_features()) - host_features())
        features = ",".join([*(f"-{name}" for name in absent), *(f"+{name}" for name in sorted(self.features))])
        features += ",-prefer-256-bit" * (self.instructions.lanes == 16)
        return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(self.cpu, features, opt=3)

    def assemble(self, module: llvm.ModuleRef, *, vectorise: bool) -> bytes:
        """An object file. A template's code is vectorised and unrolled already."""
        machine = self.machine()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=3 if vectorise else 1)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = vectorise
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


@cache
def _known_features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot tell on some systems
        return {}


def host_features() -> frozenset[str]:
    return frozenset(name for name, present in _known_features().items() if present)


def find_target() -> Target:
    """This processor, or the narrower one that `NUMBA_CPU_NAME` or `NUMBA_CPU_FEATURES` describes."""
    named = {each.cpu: each.features for each in INSTRUCTION_SETS}
    cpu, listed = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if listed:
        features = frozenset(name[1:] for name in listed.split(",") if name.startswith("+"))
    elif not cpu or cpu == llvm.get_host_cpu_name():
        features = host_features()
    elif cpu in named:
        features = named[cpu]
    else:
        raise PapaganError(f"NUMBA_CPU_NAME is one of {', '.join(named)}; for '{cpu}', set NUMBA_CPU_FEATURES too.")
    missing = features - host_features()
    if missing:
        raise PapaganError(
            f"This processor lacks {', '.join(sorted(missing))}. Unset NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."
        )
    features |= host_features() & {"f16c"}  # without it, LLVM calls a routine that no process need hold
    instructions = next(each for each in INSTRUCTION_SETS if each.features <= features)
    return Target(instructions.cpu if cpu or listed else llvm.get_host_cpu_name(), features, instructions)
