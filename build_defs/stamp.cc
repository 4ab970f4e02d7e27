// Writes what a library was built for into it, as text that rlops/_core/binary.py finds without
// loading the file. RLOPS_STAMP is a string of "key=value" pairs separated by semicolons.

#ifdef __clang__
#define RLOPS_COMPILER "clang " __clang_version__
#else
#define RLOPS_COMPILER "gcc " __VERSION__
#endif

namespace {

const char kStamp[] = "rlops-stamp-1:" RLOPS_STAMP ";compiler=" RLOPS_COMPILER;

// Nothing else refers to the text, and linkers drop what nothing refers to.
__attribute__((constructor)) void KeepStamp() { asm volatile("" : : "r"(kStamp)); }

}  // namespace
