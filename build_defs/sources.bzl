"""The one list of native sources and flags.

tools/native.py runs this file as Python, and Bazel loads it for its inputs, so it keeps to what
both understand.
"""

# Free of TensorFlow, so that tests/native/kernel_test.cc links them. Keep the sources with wider
# instructions last: the linker keeps the first copy of an inline function, and that copy must run
# on every processor.
KERNEL_SOURCES = [
    "rlops/cc/ops/specs.cc",
    "rlops/cc/glue/call.cc",
    "rlops/cc/replay/gather.cc",
    "rlops/cc/replay/sum_tree.cc",
    "rlops/cc/kernels/cpu/runtime/thread_pool.cc",
    "rlops/cc/kernels/cpu/runtime/dispatch.cc",
    "rlops/cc/kernels/cpu/runtime/table_baseline.cc",
    "rlops/cc/kernels/cpu/runtime/table_avx2.cc",
    "rlops/cc/kernels/cpu/runtime/table_avx512.cc",
]

CPU_SOURCES = [
    "rlops/cc/ops/register.cc",
    "rlops/cc/glue/cpu_glue.cc",
    "rlops/cc/glue/thread_limit.cc",
    "rlops/cc/glue/xla_call.cc",
    "rlops/cc/glue/xla_cpu_glue.cc",
    "rlops/cc/glue/xla_exchange.cc",
] + KERNEL_SOURCES

# No contraction and no fast-math: results must not depend on the compiler, and NaN must survive.
COMPILE_FLAGS = [
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "-ffp-contract=off",
    "-fPIC",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-pthread",
    "-Wall",
    "-Wno-psabi",
    "-I.",
]

# By the ending of a source's name, on x86-64 only. Elsewhere those sources hold an empty table.
X86_64_FLAGS = {
    "_avx2.cc": ["-mavx2", "-mfma"],
    "_avx512.cc": ["-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mfma"],
}

def compile_flags(source, machine):
    """Returns the flags for one source on one kind of processor."""
    wider = X86_64_FLAGS.items() if machine == "x86_64" else []
    return COMPILE_FLAGS + [flag for end, flags in wider if source.endswith(end) for flag in flags]

# On Linux the library is linked against an empty stub with this soname. It then binds, with no
# symbol versions, to whichever TensorFlow the process has loaded.
TENSORFLOW_SONAME = "libtensorflow_framework.so.2"

LINK_FLAGS = {
    "linux": [
        "-shared",
        "-pthread",
        "-Wl,--no-as-needed",
        "-Wl,--version-script=build_defs/exports.lds",
    ],
    "macos": ["-shared", "-pthread", "-Wl,-undefined,dynamic_lookup"],
}
