"""Rules that call the compiler directly, since `cc_binary` makes Bazel download rules_cc.

tools/native.py takes the same steps without Bazel. configure.sh defines the RLOPS_* settings.
"""

load(":build_defs/cuda.bzl", "CUDA_LINK_FLAGS")
load(":build_defs/sources.bzl", "LINK_FLAGS", "TENSORFLOW_SONAME", "compile_flags")

def _setting(ctx, name):
    if name not in ctx.var:
        fail("Run ./configure.sh first: %s is not set." % name)
    return ctx.var[name]

def _run_compiler(ctx, output, arguments, inputs, shell_words = "", compiler = "RLOPS_CXX"):
    ctx.actions.run_shell(
        command = '%s %s "$@"' % (_setting(ctx, compiler), shell_words),
        arguments = arguments + ["-o", output.path],
        inputs = inputs,
        outputs = [output],
        use_default_shell_env = True,
        mnemonic = "Cxx",
        progress_message = "Building " + output.basename,
    )
    return output

def _scratch(ctx, name):
    return ctx.actions.declare_file("_%s/%s" % (ctx.label.name, name))

def _compile(ctx, source, inputs = [], shell_words = "", compiler = "RLOPS_CXX"):
    flags = compile_flags(source.path, _setting(ctx, "RLOPS_MACHINE"))
    output = _scratch(ctx, source.short_path + ".o")
    arguments = flags + ["-c", source.path]
    return _run_compiler(ctx, output, arguments, [source] + inputs, shell_words, compiler)

def _link(ctx, output, flags, objects, shell_words = "", compiler = "RLOPS_CXX"):
    arguments = flags + [file.path for file in objects]
    return _run_compiler(ctx, output, arguments, objects + [ctx.file._exports], shell_words, compiler)

def _compile_stamp(ctx, more = ""):
    stamp = '-DRLOPS_STAMP=\\"rlops="$(cat %s)%s"\\"' % (ctx.file._version.path, more)
    return _compile(ctx, ctx.file._stamp, [ctx.file._version], stamp)

def _op_library(ctx):
    objects = [_compile_stamp(ctx)]
    objects += [_compile(ctx, source, ctx.files.hdrs) for source in ctx.files.srcs]
    system = _setting(ctx, "RLOPS_SYSTEM")
    if system == "linux":
        flags = ["-shared", "-Wl,-soname," + TENSORFLOW_SONAME]
        stub = _scratch(ctx, TENSORFLOW_SONAME)
        objects.append(_link(ctx, stub, flags, [_compile(ctx, ctx.file._stub)]))
    library = ctx.actions.declare_file("lib%s.so" % ctx.label.name)
    return [DefaultInfo(files = depset([_link(ctx, library, LINK_FLAGS[system], objects)]))]

def _file(path):
    return attr.label(default = "//:" + path, allow_single_file = True)

_LIBRARY_ATTRS = {
    "srcs": attr.label_list(allow_files = [".cc", ".cu"]),
    "hdrs": attr.label_list(allow_files = [".h"]),
    "_exports": _file("build_defs/exports.lds"),
    "_stamp": _file("build_defs/stamp.cc"),
    "_version": _file("rlops/_core/VERSION"),
}

op_library = rule(
    doc = "Builds lib<name>.so, a library of ops on TensorFlow's C API.",
    implementation = _op_library,
    attrs = dict(_LIBRARY_ATTRS, _stub = _file("build_defs/stub.cc")),
)

def _cuda_op_library(ctx):
    if "RLOPS_CUDA" not in ctx.var:
        fail("Run ./configure.sh --cuda first.")
    nvcc, headers = "RLOPS_NVCC", ctx.files.hdrs
    objects = [
        _compile_stamp(ctx, ";" + ctx.var["RLOPS_CUDA_STAMP"]),
        _compile(ctx, ctx.file.glue, headers, ctx.var["RLOPS_GLUE_FLAGS"], nvcc),
    ]
    objects += [_compile(ctx, source, headers, compiler = nvcc) for source in ctx.files.srcs]
    flags = " ".join(CUDA_LINK_FLAGS + [ctx.var["RLOPS_GLUE_LINK_FLAGS"]])
    library = ctx.actions.declare_file("lib%s.so" % ctx.label.name)
    return [DefaultInfo(files = depset([_link(ctx, library, [], objects, flags, nvcc)]))]

cuda_op_library = rule(
    doc = "Builds lib<name>.so, a library of GPU kernels for the configured TensorFlow only.",
    implementation = _cuda_op_library,
    attrs = dict(_LIBRARY_ATTRS, glue = attr.label(allow_single_file = [".cc"])),
)

def _quote(text):
    return "'%s'" % text.replace("'", "'\\''")

def _pip_package(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    libraries = ctx.files.libraries
    ctx.actions.expand_template(
        template = ctx.file._template,
        output = script,
        substitutions = {
            "'@LIBRARIES@'": _quote(":".join([file.short_path for file in libraries])),
            "'@PYTHON@'": _quote(_setting(ctx, "RLOPS_PYTHON")),
            "'@WORKSPACE@'": _quote(ctx.workspace_name),
        },
        is_executable = True,
    )
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.srcs + libraries))]

pip_package = rule(
    doc = "Builds a script that packs `srcs` and `libraries` into a wheel.",
    implementation = _pip_package,
    executable = True,
    attrs = {
        "srcs": attr.label_list(allow_files = True),
        "libraries": attr.label_list(allow_files = [".so"]),
        "_template": _file("build_pip_pkg.sh"),
    },
)
