"""`python -m papagan.backends.native.ops MODULE` writes that module's machine code to standard output."""

import sys
from importlib import import_module

import llvmlite.binding as llvm
from numba import cfunc, types

from papagan.backends.native.ops.machine import ANY_ORDER, ENTRIES
from papagan.backends.native.target import find_target


def export(module: str) -> bytes:
    import_module(module)
    linked = llvm.parse_assembly("")
    for function in ENTRIES[module]:
        signature = types.void(*[types.int64] * function.__code__.co_argcount)
        compiled = cfunc(signature, fastmath=ANY_ORDER, error_model="numpy")(function)
        part = llvm.parse_assembly(compiled.inspect_llvm())
        # With only the entry visible, LLVM sees that nothing raises, and drops every call into Numba's runtime.
        for each in (*part.functions, *part.global_variables):
            if not each.is_declaration and each.name != compiled.native_name:
                each.linkage = "internal"
        part.get_function(compiled.native_name).name = function.__name__
        linked.link_in(part)
    code = find_target().assemble(linked, vectorise=True)
    needed = [each.name for each in linked.functions if each.name.startswith(("Py", "numba_", "NRT_"))]
    if needed:  # the server would abort on loading it
        sys.exit(f"{module} raises or allocates somewhere: it calls {needed}.")
    return code


if __name__ == "__main__":
    sys.stdout.buffer.write(export(f"{__package__}.{sys.argv[1]}"))
