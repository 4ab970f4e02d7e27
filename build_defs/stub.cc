// Deliberately empty: see TENSORFLOW_SONAME in sources.bzl.
