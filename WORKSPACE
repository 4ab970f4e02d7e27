# For Bazel 8 and older, which build from this file with no download. It needs no dependency.
workspace(name = "rlops")
