load(":build_defs/cuda.bzl", "CUDA_GLUE_SOURCE", "CUDA_KERNEL_SOURCES")
load(":build_defs/rules.bzl", "cuda_op_library", "op_library", "pip_package")
load(":build_defs/sources.bzl", "CPU_SOURCES")

package(default_visibility = ["//visibility:public"])

platform(name = "host")

op_library(
    name = "rlops_cpu",
    srcs = CPU_SOURCES,
    hdrs = glob(["rlops/cc/**/*.h"]),
)

# Set by `./configure.sh --cuda`.
config_setting(
    name = "cuda",
    define_values = {"RLOPS_CUDA": "1"},
)

cuda_op_library(
    name = "rlops_cuda",
    srcs = CUDA_KERNEL_SOURCES,
    hdrs = glob(["rlops/cc/**/*.h"]),
    glue = CUDA_GLUE_SOURCE,
    tags = ["manual"],
)

pip_package(
    name = "build_pip_pkg",
    srcs = glob([
        "*.md",
        "rlops/**/*.py",
    ]) + [
        "LICENSE",
        "pyproject.toml",
        "rlops/_core/VERSION",
        "rlops/py.typed",
        "setup.py",
    ],
    libraries = [":rlops_cpu"] + select({
        ":cuda": [":rlops_cuda"],
        "//conditions:default": [],
    }),
)
