load(":build_defs/rules.bzl", "op_library", "pip_package")
load(":build_defs/sources.bzl", "CPU_SOURCES")

package(default_visibility = ["//visibility:public"])

platform(name = "host")

op_library(
    name = "rlops_cpu",
    srcs = CPU_SOURCES,
    hdrs = glob(["rlops/cc/**/*.h"]),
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
    libraries = [":rlops_cpu"],
)
