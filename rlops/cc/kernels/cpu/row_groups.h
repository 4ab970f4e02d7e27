// Two ways to spread rows of logits over a vector's lanes, so that one formula serves both. Lanes
// run along a long row. Short rows take a lane each, which spares the reductions across lanes.
#ifndef RLOPS_CC_KERNELS_CPU_ROW_GROUPS_H_
#define RLOPS_CC_KERNELS_CPU_ROW_GROUPS_H_

#include "rlops/cc/kernels/cpu/columns.h"
#include "rlops/cc/kernels/cpu/rows.h"

namespace rlops {
namespace {

// The kHeight rows from `first` of [rows, count] arrays. A V is either some of their entries, from
// place j of what Read gave, or one number a row, in each lane that the row has.
template <typename V, bool kAlong>
struct RowGroup {
  using T = Scalar<V>;
  using Lanes = V;
  static constexpr int kHeight = kAlong ? 1 : kWidth<V>;

  int64_t first, count;
  T* scratch;

  // Scratch for the group's entries.
  T* Room() { return (scratch += count * kHeight) - count * kHeight; }

  // The group's part of `all`, with −inf for what is not legal. `legal` may be null.
  const T* Read(const T* all, const uint8_t* legal = nullptr) {
    const T* given = all + first * count;
    if (legal) legal += first * count;
    if (kHeight == 1 && !legal) return given;
    T* copy = Room();
    if constexpr (kHeight == 1) {
      ForEach([&](int64_t j) {
        Store(copy + j, Selected(legal, j, Load<V>(given + j), -kInfinity<T>));
      });
    } else {
      ForColumns<V>(given, legal, count,
                    [&](int64_t j, auto, V column) { Store(copy + j * kHeight, column); });
    }
    return copy;
  }

  // Writes entry(j) to the group's part of `all`, and 0 for what is not legal.
  template <typename Entry>
  void Write(T* all, const uint8_t* legal, Entry entry) const {
    T* to = all + first * count;
    if constexpr (kHeight == 1) {
      ForEach([&](int64_t j) { Store(to + j, entry(j)); });
    } else {
      StoreColumns<V>(to, count, [&](int64_t j) { return entry(j * kHeight); });
    }
    if (!legal) return;
    ForRow<V>(count * kHeight, [&](int64_t j, auto) {
      Store(to + j, Selected(legal + first * count, j, Load<V>(to + j)));
    });
  }

  V Get(const T* by_row) const {
    return kAlong ? Splat<V>(by_row[first]) : Load<V>(by_row + first);
  }

  // number(i) for each row i. Read back from memory as a vector, they would stall.
  template <typename Number>
  V OfEach(Number number) const {
    if constexpr (kHeight == 1) {
      return Splat<V>(number(first));
    } else {
      return FromEach<V>([&](int i) { return number(first + i); });
    }
  }

  void Put(T* by_row, V x) const { std::memcpy(by_row + first, &x, kHeight * sizeof(T)); }

  // Passes over NaN.
  V Largest(const T* entries) const {
    V most = Splat<V>(-kInfinity<T>);
    ForEach([&](int64_t j) { most = kLarger(Load<V>(entries + j), most); });
    return kAlong ? Splat<V>(Reduce(most, kLarger)) : most;
  }

  // Of both parts of terms(j).
  template <typename Terms>
  Pair<V> Sums(Terms terms) const {
    Pair<V> sums;
    if constexpr (kAlong) {
      const Pair<T> found = SumPairs<V>(count, terms);
      sums = {Splat<V>(found.first), Splat<V>(found.second)};
    } else {
      ForEach([&](int64_t j) {
        const Pair<V> term = terms(j);
        sums = {sums.first + term.first, sums.second + term.second};
      });
    }
    return sums;
  }

 private:
  template <typename Body>
  void ForEach(Body body) const {
    if constexpr (kAlong) {
      ForRow<V>(count, [&](int64_t j, auto) { body(j); });
    } else {
      for (int64_t j = 0; j < count; ++j) body(j * kHeight);
    }
  }
};

// Calls body(group) to cover B rows of A entries, each of which takes about `nanoseconds`. A group
// can use Read and Room `rooms` times in all.
template <typename T, typename Body>
Faults ForRowGroups(const Operands& operands, double nanoseconds, int rooms, Body body) {
  using V = Widest<T>;
  constexpr int64_t kShort = 128;
  const int64_t count = operands.Size('A'), height = count <= kShort ? kWidth<V> : 1;
  const auto piece = [=](int64_t begin, int64_t end) {
    const Scratch<T> memory(rooms * count * height + kWidth<V>);
    if (!memory) return kOutOfMemory;
    T* aligned = memory + -reinterpret_cast<uintptr_t>(&memory[0]) % sizeof(V) / sizeof(T);
    Faults faults = 0;
    int64_t i = begin;
    for (; count > kShort && i < end; ++i) faults |= body(RowGroup<V, true>{i, count, aligned});
    for (; i + height <= end; i += height) faults |= body(RowGroup<V, false>{i, count, aligned});
    for (; i < end; ++i) faults |= body(RowGroup<T, false>{i, count, aligned});
    return faults;
  };
  return ParallelFor(operands, operands.Size('B'), nanoseconds * (4 + count), piece, height);
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_ROW_GROUPS_H_
