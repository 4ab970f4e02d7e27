// How CPU kernels spread work over threads and vector lanes. No load or store leaves its array.
#ifndef RLOPS_CC_KERNELS_CPU_LOOPS_H_
#define RLOPS_CC_KERNELS_CPU_LOOPS_H_

#include <cstdlib>

#include "rlops/cc/kernels/common/element.h"
#include "rlops/cc/kernels/cpu/runtime/thread_pool.h"

namespace rlops {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <typename T>
using Widest = Vec<T, kVectorBytes / sizeof(T)>;

template <typename V>
using Half = Vec<Scalar<V>, kWidth<V> / 2>;

template <typename Body>
__attribute__((flatten)) Faults RunBody(const void* closure, int64_t begin, int64_t end) {
  // A local copy, or each store would make the compiler read every captured pointer again.
  const Body body = *static_cast<const Body*>(closure);
  return body(begin, end);
}

// Runs body(begin, end) over [0, count), where an item takes about `nanoseconds`. Pieces begin at
// multiples of `unit`. Items are independent, so results do not depend on the number of threads.
template <typename Body>
Faults ParallelFor(const Operands& operands, int64_t count, double nanoseconds, Body body,
                   int64_t unit = 1, int pieces_per_thread = 8) {
  // The other axes of an empty tensor can be any size, so a body must not start to loop over them.
  if (count == 0) return 0;
  // Waking a thread takes tens of microseconds.
  constexpr double kLeastShared = 60e3, kLeastPiece = 10e3;
  const double total = count * nanoseconds, most = operands.threads * pieces_per_thread;
  const double pieces = total < kLeastShared ? 1 : AtMost(total / kLeastPiece, most);
  const int64_t grain = (count / static_cast<int64_t>(pieces) + unit) / unit * unit;
  return RunInPieces(operands.threads, count, grain, RunBody<Body>, &body);
}

// Calls body(V{}, j) to cover [begin, end) once, with ever narrower V for the remainder.
template <typename V, typename Body>
void ForLanes(int64_t begin, int64_t end, Body body) {
  for (; begin + kWidth<V> <= end; begin += kWidth<V>) body(V{}, begin);
  if constexpr (kWidth<V> > 1) {
    using Next = std::conditional_t<(sizeof(V) > 16), Half<V>, Scalar<V>>;
    if (begin < end) ForLanes<Next>(begin, end, body);
  }
}

// Calls body(V{}, i) to cover `count` independent elements.
template <typename T, typename Body>
Faults ForElements(const Operands& operands, int64_t count, double nanoseconds, Body body) {
  const auto piece = [=](int64_t begin, int64_t end) {
    ForLanes<Widest<T>>(begin, end, body);
    return Faults{0};
  };
  return ParallelFor(operands, count, nanoseconds, piece, 64);
}

// Returns body(V{}) for the widest V that fits in a row of `count`.
template <typename V, typename Body>
auto WithWidth(int64_t count, Body body) {
  if constexpr (kWidth<V> > 1) {
    using Next = std::conditional_t<(sizeof(V) > 16), Half<V>, Scalar<V>>;
    if (count < kWidth<V>) return WithWidth<Next>(count, body);
  }
  return body(V{});
}

// 0, 1, 2, ...
template <typename I>
I Iota() {
  static constexpr Scalar<I> kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Load<I>(kCounting);
}

// Calls body(j, fresh) to cover a row that V fits in. The last vector overlaps the one before it;
// fresh(v) zeroes the lanes that were seen already, which only a sum needs.
template <typename V, typename Body>
void ForRow(int64_t count, Body body) {
  int64_t j = 0;
  for (; j + kWidth<V> <= count; j += kWidth<V>) body(j, [](V v) { return v; });
  if constexpr (kWidth<V> > 1) {
    if (j == count) return;
    const auto unseen = Iota<Ints<V>>() >= Scalar<Ints<V>>(j + kWidth<V> - count);
    body(count - kWidth<V>, [&](V v) { return unseen ? v : V{}; });
  }
}

template <typename T>
void Fill(T* to, int64_t count, T value) {
  for (int64_t j = 0; j < count; ++j) to[j] = value;
}

// Kernels read discounts with LoadDiscount, and call this on those that they just had in the cache.
template <bool kPadded = false, typename T>
Faults FaultOfDiscounts(const T* discounts, int64_t count) {
  using V = Widest<T>;
  Ints<V> bad{};
  int64_t j = 0;
  for (; j + kWidth<V> <= count; j += kWidth<V>)
    bad |= IsBadDiscount<kPadded>(Load<V>(discounts + j));
  bool any = false;
  for (int i = 0; i < kWidth<V>; ++i) any |= bad[i];
  for (; j < count; ++j) any |= IsBadDiscount<kPadded>(discounts[j]);
  return any ? kBadDiscount : 0;
}

// Memory for one piece of work. It is null if there is none, which a kernel reports as a fault.
template <typename T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(static_cast<T*>(std::calloc(count + 1, sizeof(T)))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::free(data_); }

  operator T*() const { return data_; }

 private:
  T* const data_;
};

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_LOOPS_H_
