// Tests the CPU kernels with no TensorFlow: under sanitizers, and on other processors under qemu.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <numeric>
#include <random>
#include <thread>

#include "rlops/cc/kernels/common/element.h"
#include "rlops/cc/replay/gather.h"
#include "rlops/cc/replay/sum_tree.h"
#include "tests/native/formulas.h"

namespace rlops {
namespace {

using Sizes = std::map<char, int>;

std::atomic<int> checks{0}, failures{0};

void Expect(bool holds, const std::string& what) {
  ++checks;
  if (!holds && ++failures <= 20) std::printf("FAILED: %s\n", what.c_str());
}

// Numbers that float32 holds exactly, on a grid coarse enough for ties and for atoms on the
// support.
Problem RandomProblem(Op op, Sizes sizes, unsigned seed) {
  std::mt19937 random(seed);
  const auto unit = [&] { return (1 + random() % 63) / 64.0; };
  Problem problem{op, {}, seed % 2 == 1, random() % 2 == 1, random() % 2 == 1};
  const Spec& spec = SpecOf(op);
  for (int i = 0; i < spec.input_count(); ++i) {
    const Argument& argument = spec.inputs[i];
    const std::string_view name = argument.name;
    Input& input = problem.inputs[i];
    input.present = !argument.optional || random() % 2;
    if (spec.ends_with_pair && name == "next_values") input.present = problem.inputs[i - 1].present;
    input.dims = ShapeFor(argument.shape, random(), [&](char c) { return sizes[c]; });
    const bool even = random() % 2;
    const auto draw = [&](int64_t j) -> double {
      if (name == "support") {
        const float step = 6.0f / sizes['K'];
        return -3 + step * (even ? j : j * (j + 1.0f) / sizes['K']);
      }
      if (name == "slot") return sizes['N'] - 1;
      if (name == "parent") return random() % std::max(sizes['N'] - 1, 1);
      if (name == "action") return random() % sizes['A'];
      // Links, of which some lead nowhere, up, or out of the tree.
      if (argument.type == Type::kInt32) return int(random() % (sizes['N'] + 4)) - 2;
      if (name == "actions") return random() % sizes['A'];
      // The action that was taken is legal.
      if (name == "legal" && spec.indices() &&
          problem.inputs[i - 1].values[j / sizes['A']] == j % sizes['A'])
        return 1;
      if (name == "legal") return j % sizes['A'] == j / sizes['A'] % sizes['A'] || random() % 2;
      if (name == "truncated") return random() % 8 == 0;
      if (name == "mask") return random() % 4 != 0;
      if (name == "dual_clip") return 1 + unit();
      // Narrow ones leave most bins out. Outside the bins, the plain formula would have no digits.
      if (name == "sigma") return even ? 1 + unit() : unit() / 8;
      if (op == kHlGauss && name == "x") return 4 * unit() - 3;
      if (name == "n") return 1 + random() % (even ? 6 : 80);
      if (name == "temperature") return 0.5 + unit();
      if (name == "pcontinues" || name == "discounts" || name == "a")
        return random() % 8 ? unit() : 0;
      if (name == "kappa") return even ? 0 : unit();
      for (const char* positive :
           {"trace_decay", "clip_rho", "clip_pg_rho", "huber_delta", "taus", "behaviour_policy",
            "target_policy", "labels", "probs", "below", "above", "kl_cost", "epsilon", "scale"}) {
        if (name == positive) return unit();
      }
      // A finer grid for logits, since means that tie would be told apart only by rounding.
      return name == "logits" ? (random() % 4096) / 1024.0 : 8 * unit() - 4;
    };
    for (int64_t j = 0; j < input.dims.Elements(); ++j) input.values.push_back(draw(j));
  }
  return problem;
}

std::string Describe(const Problem& problem, const Sizes& sizes, const InstructionSet& set) {
  std::string text = std::string(SpecOf(problem.op).name) + " " + set.name;
  for (const auto& [letter, size] : sizes) text += " " + (letter + std::to_string(size));
  return text + (problem.is_double ? " float64" : " float32");
}

bool IsClose(const Values& actual, const Values& expected, double tolerance) {
  double scale = 1;
  for (const double x : expected) scale = std::max(scale, std::abs(x));
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                    [&](double x, double y) { return std::abs(x - y) <= tolerance * scale; });
}

bool IsSame(const std::optional<Result>& a, const std::optional<Result>& b) {
  return a && b && a->faults == b->faults &&
         std::equal(a->outputs, std::end(a->outputs), b->outputs);
}

// Each letter in turn takes sizes round the vector widths, and those where a kernel changes method.
void TestFormulas(Op op) {
  unsigned seed = 0;
  for (const char letter : std::string("TBAKPNM")) {
    const auto uses = [&](const Argument& a) {
      return std::string_view(a.shape).find_first_of(
                 letter == 'B' ? "B*" : std::string(1, letter)) != std::string::npos;
    };
    if (std::none_of(SpecOf(op).inputs, std::end(SpecOf(op).inputs), uses)) continue;
    for (const int size :
         {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 51, 64, 65, 129, 257, 258, 4100}) {
      const bool is_batch = letter == 'T' || letter == 'B';
      if (!is_batch && (size == 0 || size > 300)) continue;
      Sizes sizes = {{'T', 5}, {'B', 3}, {'A', 4}, {'K', 6}, {'P', 19}, {'N', 9}, {'M', 7}};
      sizes[letter] = size;
      // Short rows are reduced many at a time.
      if (letter == 'A') sizes['B'] = 19;
      // Several windows of steps, and several runs of tokens.
      if (letter == 'B' && size < 20) sizes['T'] = 70;
      for (int repeat = 0; repeat < (size > 300 ? 2 : 6); ++repeat) {
        const Problem problem = RandomProblem(op, sizes, seed++);
        const Formulas expected(problem, sizes);
        for (const InstructionSet& set : InstructionSets()) {
          const auto result = problem.Run(set.kernel, 1);
          const double tolerance = problem.is_double ? 1e-12 : 1e-5;
          const auto is_close = [&](const Values& x, const Values& y) {
            return IsClose(x, y, tolerance);
          };
          Expect(result && !result->faults &&
                     std::equal(result->outputs, std::end(result->outputs), expected.out, is_close),
                 Describe(problem, sizes, set));
        }
      }
    }
  }
}

// Every instruction set gives the same bits, and a walk ends at a node and an action that exist.
void TestWalksStayInsideAnyTree(Op op) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Sizes sizes = {{'B', seed % 5}, {'A', 1 + seed % 19}, {'N', 2 + seed % 23}};
    const Problem problem = RandomProblem(op, sizes, seed);
    const auto first = problem.Run(InstructionSets()[0].kernel, 1);
    for (const InstructionSet& set : InstructionSets()) {
      Expect(IsSame(first, problem.Run(set.kernel, 2)) && !first->faults,
             Describe(problem, sizes, set));
    }
    for (int b = 0; op != kExpandAndBackUp && b < sizes.at('B'); ++b) {
      Expect(InRange(first->outputs[0][b], sizes.at('N')) &&
                 InRange(first->outputs[1][b], sizes.at('A')),
             "a walk ends inside its tree");
    }
  }
}

void TestFaults(Op op) {
  const Sizes sizes = {{'T', 2}, {'B', 3}, {'A', 4}, {'K', 6}, {'P', 5}, {'N', 2}, {'M', 2}};
  const InstructionSet& set = ChosenInstructionSet();
  for (int i = 0; i < SpecOf(op).input_count(); ++i) {
    Problem problem = RandomProblem(op, sizes, 0);
    const std::string name = SpecOf(op).inputs[i].name,
                      what = Describe(problem, sizes, set) + " bad " + name;
    Input& input = problem.inputs[i];
    for (const double bad : {-1.0, 4.0, 4294967296.0}) {
      if (name != "actions") continue;
      problem.wide_actions = true;
      input.present = true;
      std::fill(input.values.begin(), input.values.end(), bad);
      Expect(problem.Run(set.kernel, 1)->faults == kBadIndex, what);
    }
    for (const double bad : {kNaN<double>, kInfinity<double>, -3.0}) {
      if (name != "support") continue;
      input.values.back() = bad;
      Expect(problem.Run(set.kernel, 1)->faults == kBadSupport, what);
    }
    if (name == "legal") {
      input.present = true;
      std::fill(input.values.begin(), input.values.end(), 0);
      // Only the forward op looks for this fault.
      const bool is_gradient = std::string_view(SpecOf(op).name).find("Grad") != std::string::npos;
      const Faults faults = problem.Run(set.kernel, 1)->faults;
      Expect(is_gradient || faults & (kNoLegalAction | kNoLegalLogit), what);
    }
    for (Input& other : problem.inputs) other.present = true;
    // With no other input that has them, any leading axes are right.
    if (op == kHlGauss && name == "x") continue;
    input.dims.sizes[input.dims.rank++] = 1;
    Expect(!problem.Run(set.kernel, 1), what + " rank");
  }
}

// Rows are searched several at a time, and one that holds no ordinary best score again by itself.
void TestGreedyAmongUnusualScores() {
  constexpr double kScores[] = {-kInfinity<double>, -kInfinity<double>, 0, 1, kInfinity<double>};
  std::mt19937 random;
  for (const int count : {1, 2, 3, 4, 5, 9, 18}) {
    for (unsigned seed = 0; seed < 8; ++seed) {
      const Sizes sizes = {{'B', 67}, {'A', count}};
      Problem problem = RandomProblem(kGreedyTarget, sizes, seed);
      Input &selector = problem.inputs[3], &legal = problem.inputs[4];
      selector.present = true;
      for (double& x : selector.values) x = random() % 40 ? kScores[random() % 5] : kNaN<double>;
      for (double& flag : legal.values) flag = random() % 2;
      Values expected;
      for (int row = 0; row < 67 * count; row += count) {
        int best = -1;
        bool spoilt = false;
        for (int j = 0; j < count; ++j) {
          if (legal.present && !legal.values[row + j]) continue;
          spoilt |= std::isnan(selector.values[row + j]);
          if (best < 0 || selector.values[row + j] > selector.values[row + best]) best = j;
        }
        expected.push_back(spoilt || best < 0 ? 0 : best);
      }
      for (const InstructionSet& set : InstructionSets()) {
        Expect(problem.Run(set.kernel, 1)->outputs[1] == expected, Describe(problem, sizes, set));
      }
    }
  }
}

const Sizes kLarge = {{'T', 300}, {'B', 1100}, {'A', 2}, {'K', 51},
                      {'P', 51},  {'N', 20},   {'M', 20}};

void TestThreadsChangeNoBit(Op op) {
  Sizes sizes = kLarge;
  if (SpecOf(op).outputs[0].shape[0] != 'T') sizes['B'] = 3000;
  // Their rows are so cheap that fewer would not be shared out.
  for (const Op cheap : {kGreedyTarget, kActionTdLoss, kActionTdLossGrad, kQuantileLossGrad,
                         kLogProbEntropy, kCrossEntropy, kActionTarget}) {
    if (op == cheap) sizes['B'] = 50000;
  }
  for (const Op cheaper : {kSurrogate, kSurrogateGrad, kRatioStatistics, kTdLoss, kTdLossGrad}) {
    if (op == cheaper) sizes['B'] = 200000;
  }
  const Problem problem = RandomProblem(op, sizes, 0);
  const InstructionSet& set = ChosenInstructionSet();
  const auto alone = problem.Run(set.kernel, 1);
  for (const int threads : {2, 3, 8}) {
    Expect(IsSame(alone, problem.Run(set.kernel, threads)),
           Describe(problem, sizes, set) + " threads");
  }
}

// Each width of vector has its own exponential for the means that pick the action.
void TestMeansOfUnusualLogits() {
  constexpr double kNoMass[] = {-kInfinity<double>, -0x1p127, -0x1p40, -200, -88};
  for (const int count : {3, 5, 9, 51}) {
    const Sizes sizes = {{'B', 19}, {'A', 4}, {'K', 6}, {'P', count}};
    for (unsigned seed = 0; seed < 4; ++seed) {
      Problem problem = RandomProblem(kCategoricalTarget, sizes, seed);
      problem.inputs[5].present = problem.inputs[6].present = false;
      problem.inputs[2].values[0] = 1;
      Values& logits = problem.inputs[4].values;
      for (size_t j = 0; j < logits.size(); ++j) {
        if (j % count % 3 == 2) logits[j] = kNoMass[j % 5];
      }
      const Formulas expected(problem, sizes);
      for (const InstructionSet& set : InstructionSets()) {
        const std::string what = Describe(problem, sizes, set) + " unusual logits";
        Expect(IsClose(problem.Run(set.kernel, 1)->outputs[0], expected.out[0], 1e-5), what);
        for (const double bad : {kNaN<double>, kInfinity<double>}) {
          Problem spoilt = problem;
          spoilt.inputs[4].values[seed * count] = bad;
          Expect(std::isnan(spoilt.Run(set.kernel, 1)->outputs[0][0]), what);
        }
      }
    }
  }
}

void TestCallersShareThePoolAndForkIsSafe() {
  const Problem problem = RandomProblem(kProject, kLarge, 0);
  const KernelTable table = ChosenInstructionSet().kernel;
  const auto alone = problem.Run(table, 1);
  std::vector<std::thread> callers;
  for (int i = 0; i < 8; ++i) {
    callers.emplace_back([&] {
      for (int j = 0; j < 5; ++j) Expect(IsSame(alone, problem.Run(table, 4)), "callers at once");
    });
  }
  for (std::thread& caller : callers) caller.join();
  // ThreadSanitizer and qemu cannot start threads in a forked child.
  if (std::getenv("RLOPS_TEST_NO_FORK")) return;
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(!IsSame(alone, problem.Run(table, 4)));
  }
  int status = -1;
  waitpid(child, &status, 0);
  Expect(status == 0, "a forked child");
}

// A float32 sum that took the terms one vector at a time would lose them behind the first.
void TestLongRowsKeepTheirSmallTerms() {
  const Sizes sizes = {{'B', 1}, {'A', 400000}};
  Problem problem{kLogProbEntropy,
                  {{true, ShapeFor("BA", 0, [&](char c) { return sizes.at(c); })}}};
  problem.flag = true;
  problem.inputs[0].values.assign(sizes.at('A'), -17);
  problem.inputs[0].values[0] = 0;
  const double expected = Formulas(problem, sizes).out[1][0];
  for (const InstructionSet& set : InstructionSets()) {
    const double entropy = problem.Run(set.kernel, 1)->outputs[1][0];
    Expect(std::abs(entropy / expected - 1) < 1e-5, Describe(problem, sizes, set));
  }
}

template <typename T>
void TestExp(T lowest, T highest) {
  double worst = 0;
  for (int i = 0; i <= 100000; ++i) {
    const T x = lowest + (highest - lowest) * (i / 100000.0);
    worst = std::max<double>(worst, std::abs(Exp(x) / std::exp(static_cast<long double>(x)) - 1));
  }
  Expect(worst <= 2 * std::numeric_limits<T>::epsilon(), "Exp is accurate");
  Expect(Exp(T(0)) == 1 && Exp(-kInfinity<T>) == 0 && Exp(lowest - 1) == 0, "Exp at its low end");
  Expect(std::isinf(Exp(highest + 1)) && std::isinf(Exp(kInfinity<T>)), "Exp at its high end");
  Expect(std::isnan(Exp(kNaN<T>)), "Exp of NaN");
}

// Each block has its exact size, so that a sanitizer sees a byte too many.
void TestGather(int depth, int runs, int run_bytes) {
  const int frame = runs * run_bytes, places = 3, count = 71;
  std::mt19937 random(frame);
  std::vector<uint8_t> ring(places * frame), overflow(2 * frame), expected_rows, expected_stacks;
  std::vector<uint8_t> rows(count * frame), stacks(2 * count * depth * frame);
  std::vector<int32_t> links(places * 2 * depth);
  std::vector<int64_t> keys(2 * count);  // `first`, then `last`.
  for (uint8_t& byte : ring) byte = random();
  for (uint8_t& byte : overflow) byte = random();
  for (int32_t& link : links) link = random() % (places + 2);
  for (int64_t& key : keys) key = int64_t(random()) << random() % 8;
  for (size_t i = 0; i < rows.size(); ++i) {
    expected_rows.push_back(ring[keys[count + i / frame] % places * frame + i % frame]);
  }
  for (size_t i = 0; i < stacks.size(); ++i) {
    const int stack = i / (depth * frame), side = stack / count;
    const int link = links[(keys[stack] % places * 2 + side) * depth + i / run_bytes % depth];
    const int at = link * frame + i / (depth * run_bytes) % runs * run_bytes + i % run_bytes;
    expected_stacks.push_back(link < places ? ring[at] : overflow[at - ring.size()]);
  }
  const RlopsStoredArray arrays[] = {
      {ring.data(), places, runs, run_bytes, true, nullptr, 0, nullptr, 0},
      {ring.data(), places, runs, run_bytes, false, links.data(), depth, overflow.data(), 2}};
  uint8_t* const outs[] = {rows.data(), stacks.data()};
  const auto gather = [&] { return rlops_gather(arrays, outs, 2, &keys[0], &keys[count], count); };
  Expect(gather() && rows == expected_rows && stacks == expected_stacks, "replay's gather");
  for (int32_t bad : {-1, places + 2}) {
    links.back() = bad;
    Expect(!gather(), "a link that names no frame is refused");
  }
}

void TestSumTree(int inner_levels) {
  const int top_size = 3;
  std::mt19937 random(inner_levels);
  std::vector<float> leaves(top_size << 5 * inner_levels);
  std::vector<std::vector<double>> inner;
  std::vector<double*> levels;
  for (int level = 1; level <= inner_levels; ++level) {
    levels.push_back(inner.emplace_back(leaves.size() >> 5 * level).data());
  }
  std::vector<double> top(top_size + 1), fractions = {0, 1};
  std::vector<int64_t> written(50), found(45);
  for (int64_t& slot : written) leaves[slot = random() % (leaves.size() - 1)] = 1 + random() % 9;
  while (fractions.size() < found.size()) fractions.push_back(random() % 1024 / 1024.0);
  const RlopsSumTree tree = {leaves.data(), levels.data(), inner_levels, top.data(), top_size};
  rlops_sum_tree_refresh(&tree, written.data(), written.size());
  rlops_sum_tree_find(&tree, fractions.data(), found.size(), found.data());
  const double total = std::accumulate(leaves.begin(), leaves.end(), 0.0);
  for (size_t i = 0; i < found.size(); ++i) {
    int64_t slot = 0;
    for (double sum = leaves[0]; sum <= fractions[i] * total && sum < total;) sum += leaves[++slot];
    Expect(found[i] == slot, "the sum tree is a search of the running sum");
  }

  // Two slots of one environment, which hold the keys 3 and 4.
  std::fill(leaves.begin(), leaves.end(), 0);
  rlops_sum_tree_refresh(&tree, written.data(), written.size());
  const int64_t rows = 5, keys[] = {INT64_MIN, -1, 2, 3, 4, 5, INT64_MAX};
  const double weights[] = {9, 9, 9, 3, 1, 9, 9}, draws[] = {0.2, 0.3};
  const RlopsRing ring = {&rows, 1, 2};
  Expect(rlops_sum_tree_set_held(&tree, &ring, keys, weights, 7) == 3, "only held keys count");
  double ratios[2];
  rlops_sum_tree_draw(&tree, &ring, draws, 2, found.data(), ratios);
  Expect(found[0] == 4 && found[1] == 3 && ratios[0] == 1 && ratios[1] == 1 / 3.0,
         "a draw gives the keys that are held, and the ratios of their weights");
}

}  // namespace
}  // namespace rlops

int main() {
  using namespace rlops;
  TestExp(-87.33f, 88.72f);
  TestExp(-708.39, 709.78);
  for (int op = 0; op < kOpCount; ++op) {
    // Their oracle is a whole search, in tests/reference/search.py.
    const bool takes_trees = op == kPuctLeaf || op == kGumbelLeaf || op == kExpandAndBackUp;
    takes_trees ? TestWalksStayInsideAnyTree(Op(op)) : TestFormulas(Op(op));
    TestFaults(Op(op));
    TestThreadsChangeNoBit(Op(op));
  }
  TestLongRowsKeepTheirSmallTerms();
  TestGreedyAmongUnusualScores();
  TestMeansOfUnusualLogits();
  TestCallersShareThePoolAndForkIsSafe();
  for (int inner_levels : {0, 1, 2, 3}) TestSumTree(inner_levels);
  for (int depth : {1, 3, 4}) {
    for (int runs : {1, 67}) {
      for (int run_bytes : {1, 3, 4, runs == 1 ? 1100 : 17}) TestGather(depth, runs, run_bytes);
    }
  }
  for (const InstructionSet& set : InstructionSets()) std::printf("%s ", set.name);
  std::printf("kernels: %d checks, %d failed\n", checks.load(), failures.load());
  return failures != 0;
}
