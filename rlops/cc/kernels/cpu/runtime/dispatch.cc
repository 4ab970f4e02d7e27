#include "rlops/cc/kernels/cpu/runtime/dispatch.h"

#include <cstdlib>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace rlops {

#ifdef __x86_64__
namespace {

bool HasAll(unsigned flags, unsigned wanted) { return (flags & wanted) == wanted; }

// The bits in the widest usable vector. With zig, which builds the wheels,
// __builtin_cpu_supports misses AVX2.
int VectorBits() {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !HasAll(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 128;
  unsigned saved;  // The registers that the operating system keeps for each thread.
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  constexpr unsigned kYmm = 0x06, kZmm = 0xe6;
  if (!HasAll(saved, kYmm) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 128;
  if (!HasAll(b, bit_AVX2)) return 128;
  const unsigned avx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW;
  return HasAll(saved, kZmm) && HasAll(b, avx512) ? 512 : 256;
}

}  // namespace
#endif

InstructionSet WidestInstructionSet([[maybe_unused]] const char* cap) {
#ifdef __x86_64__
  const bool may_512 = !cap || !*cap || std::strcmp(cap, "avx512") == 0;
  const bool may_256 = may_512 || std::strcmp(cap, "avx2") == 0;
  const int bits = VectorBits();
  if (may_512 && bits >= 512 && Avx512Kernel(kRecurrence, false)) return {"avx512", Avx512Kernel};
  if (may_256 && bits >= 256 && Avx2Kernel(kRecurrence, false)) return {"avx2", Avx2Kernel};
#endif
  return {"baseline", BaselineKernel};
}

const InstructionSet& ChosenInstructionSet() {
  static const InstructionSet chosen = WidestInstructionSet(std::getenv("RLOPS_MAX_ISA"));
  return chosen;
}

}  // namespace rlops

extern "C" __attribute__((visibility("default"))) const char* rlops_instruction_set() {
  return rlops::ChosenInstructionSet().name;
}
