"""Rules that call the compiler directly, since `cc_binary` makes Bazel download rules_cc.

tools/native.py takes the same steps without Bazel. configure.sh defines the RLOPS_* settings.
"""

load(":build_defs/sources.bzl", "LINK_FLAGS", "TENSORFLOW_SONAME", "compile_flags")

def _setting(ctx, name):
    if name not in ctx.var:
        fail("Run ./configure.sh first: %s is not set." % name)
    return ctx.var[name]

def _run_compiler(ctx, output, arguments, inputs, shell_words = ""):
    ctx.actions.run_shell(
        command = '%s %s "$@"' % (_setting(ctx, "RLOPS_CXX"), shell_words),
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

def _compile(ctx, source, inputs = [], shell_words = ""):
    flags = compile_flags(source.path, _setting(ctx, "RLOPS_MACHINE"))
    output = _scratch(ctx, source.short_path + ".o")
    return _run_compiler(ctx, output, flags + ["-c", source.path], [source] + inputs, shell_words)

def _link(ctx, output, flags, objects):
    arguments = flags + [file.path for file in objects]
    return _run_compiler(ctx, output, arguments, objects + [ctx.file._exports])

def _op_library(ctx):
    stamp = '-DRLOPS_STAMP=\\"rlops="$(cat %s)"\\"' % ctx.file._version.path
    objects = [_compile(ctx, ctx.file._stamp, [ctx.file._version], stamp)]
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

op_library = rule(
    doc = "Builds lib<name>.so, a library of ops on TensorFlow's C API.",
    implementation = _op_library,
    attrs = {
        "srcs": attr.label_list(allow_files = [".cc"]),
        "hdrs": attr.label_list(allow_files = [".h"]),
        "_exports": _file("build_defs/exports.lds"),
        "_stamp": _file("build_defs/stamp.cc"),
        "_stub": _file("build_defs/stub.cc"),
        "_version": _file("rlops/_core/VERSION"),
    },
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
