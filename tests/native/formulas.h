// Each op's formula as a plain float64 loop, for where there is no Python to run the oracles.
// The inputs are finite, and every row has a legal action.
#ifndef TESTS_NATIVE_FORMULAS_H_
#define TESTS_NATIVE_FORMULAS_H_

#include "tests/native/policy_formulas.h"

namespace rlops {

class Formulas : public PolicyFormulas {
 public:
  Formulas(const Problem& problem, const std::map<char, int>& sizes)
      : PolicyFormulas(problem, sizes) {
    for (int b = 0; b < B; ++b) Column(b);
  }

 private:
  void Column(int b) {
    switch (problem_.op) {
      case kRecurrence:
        return Recurrence(b);
      case kGae:
        return Gae(b);
      case kVtrace:
        return Vtrace(b);
      case kRetraceTarget:
        return Retrace(b);
      case kBackwardSweep:
        return Sweep(b);
      case kGreedyTarget:
        return GreedyTarget(b);
      case kActionTdLoss:
      case kActionTdLossGrad:
        return Td(b);
      case kTdLoss:
      case kTdLossGrad:
        return StateTd(b);
      case kActionTarget:
        out[0][b] =
            Get("rewards", b) + Get("pcontinues", b) * Get("q_values", b * A + Get("actions", b));
        return;
      case kLambdaReturn:
        return LambdaReturn(b);
      case kProject:
        return Project(b, At("atoms", b * P), At("probs", b * P));
      case kProjectGrad:
        return ProjectGrad(b);
      case kCategoricalTarget:
        return Categorical(b);
      case kActionCrossEntropy:
      case kActionCrossEntropyGrad:
        return CrossEntropy(b);
      case kQuantileLoss:
        return Quantile(b);
      case kQuantileLossGrad:
        for (int i = b * N; i < (b + 1) * N; ++i) out[0][i] = Get("upstream", b) * Get("slope", i);
        return;
      default:
        return PolicyRow(b);
    }
  }

  bool Ends(int i) const { return i + B >= T * B || Get("truncated", i); }

  void Recurrence(int b) {
    double y = Get("initial", b);
    for (int t = 0; t < T; ++t) {
      const int i = (problem_.flag ? T - 1 - t : t) * B + b;
      out[0][i] = y = Get("x", i) + Get("a", i) * y;
    }
  }

  void Gae(int b) {
    for (int i = (T - 1) * B + b; i >= 0; i -= B) {
      const double later = Ends(i) ? 0 : Get("trace_decay", i) * out[0][i + B];
      out[1][i] = Get("rewards", i) + Get("pcontinues", i) * (Get("next_values", i) + later);
      out[0][i] = out[1][i] - Get("values", i);
    }
  }

  void LambdaReturn(int b) {
    const int n = Get("n", 0, T);
    for (int t = 0; t < T; ++t) {
      double weight = 1;
      for (int k = 1, i = t * B + b; weight != 0; ++k, i += B) {
        const double lambda = k == n || Ends(i) ? 0 : Get("trace_decay", i),
                     gamma = Get("pcontinues", i);
        out[0][t * B + b] +=
            weight * (Get("rewards", i) + gamma * (1 - lambda) * Get("next_values", i));
        weight *= gamma * lambda;
      }
    }
  }

  void Vtrace(int b) {
    for (int i = (T - 1) * B + b; i >= 0; i -= B) {
      double next = i + B < T * B ? Get("values", i + B) : Get("bootstrap_value", b);
      if (Get("truncated", i)) next = Get("next_values", i);
      const double rho = std::exp(Get("log_rhos", i)), gamma = Get("discounts", i);
      const double delta = Get("rewards", i) + gamma * next - Get("values", i);
      const double later = Ends(i) ? 0 : gamma * Get("trace_decay", i) * (out[0][i + B] - next);
      out[0][i] = Get("values", i) + std::min(rho, Get("clip_rho", 0, rho)) * delta +
                  std::min(rho, 1.0) * later;
      out[1][i] = std::min(rho, Get("clip_pg_rho", 0, rho)) * (delta + later);
    }
  }

  void Retrace(int b) {
    for (int i = (T - 1) * B + b; i >= 0; i -= B) {
      const double *pi = At("target_policy", i * A), *q = At("q_values", i * A);
      const int action = Get("actions", i);
      out[1][i] = Get("trace_decay", i) * std::min(1.0, pi[action] / Get("behaviour_policy", i));
      double next = Ends(i) ? 0 : out[1][i] * (out[0][i + B] - q[action]);
      for (int a = 0; a < A; ++a) next += pi[a] * q[a];
      out[0][i] = Get("rewards", i) + Get("pcontinues", i) * next;
    }
  }

  void Sweep(int b) {
    if (b == 0) out[0] = Named("q_values").values;
    for (int i = (T - 1) * B + b; i >= 0; i -= B) {
      const double* later = &out[0][(i + B) * A];
      const double next =
          Get("truncated", i) ? Get("next_values", i) : *std::max_element(later, later + A);
      double& q = out[0][i * A + Get("actions", i)];
      const double target = Get("rewards", i) + Get("pcontinues", i) * next;
      out[1][i] = std::abs(target - q);
      q = target;
    }
  }

  int Best(int b, const double* scores) const {
    if (Named("selector").present) scores = At("selector", b * A);
    int best = -1;
    for (int a = 0; a < A; ++a) {
      if (Get("legal", b * A + a, 1) && (best < 0 || scores[a] > scores[best])) best = a;
    }
    return best;
  }

  void GreedyTarget(int b) {
    const int best = out[1][b] = Best(b, At("q_values", b * A));
    out[0][b] = Get("rewards", b) + Get("pcontinues", b) * Get("q_values", b * A + best);
  }

  void Td(int b) {
    const int i = b * A + Get("actions", b);
    const double error = Get("target", b) - Get("q_values", i), delta = Get("huber_delta", 0, 1e9);
    if (problem_.op == kActionTdLoss) {
      out[0][b] = Huber(error, delta);
      out[1][b] = error;
    } else {
      out[1][b] = Get("d_loss", b) * std::clamp(error, -delta, delta) + Get("d_td_error", b);
      out[0][i] = -out[1][b];
    }
  }

  void StateTd(int b) {
    const double target = Get("rewards", b) + Get("pcontinues", b) * Get("next_values", b);
    const double error = target - Get("values", b), delta = Get("huber_delta", 0, 1e9);
    if (problem_.op == kTdLoss) {
      out[0][b] = Huber(error, delta);
      out[1][b] = error;
      out[2][b] = target;
    } else {
      out[0][b] = -Get("d_loss", b) * std::clamp(error, -delta, delta) - Get("d_td_error", b);
    }
  }

  static double Huber(double x, double delta) {
    return std::abs(x) <= delta ? x * x / 2 : delta * (std::abs(x) - delta / 2);
  }

  // The triangle that peaks at support point k, and its slope.
  std::pair<double, double> Hat(int k, double z) const {
    const double* s = At("support", 0);
    if (z < s[0] || z > s[K - 1] || K == 1) return {k == (z < s[0] ? 0 : K - 1), 0};
    // An interval holds its left end, and the last one its right end too.
    const auto holds = [&](int i) { return s[i] <= z && (z < s[i + 1] || i == K - 2); };
    if (k > 0 && holds(k - 1)) return {(z - s[k - 1]) / (s[k] - s[k - 1]), 1 / (s[k] - s[k - 1])};
    if (k < K - 1 && holds(k)) return {(s[k + 1] - z) / (s[k + 1] - s[k]), 1 / (s[k] - s[k + 1])};
    return {0, 0};
  }

  void Project(int b, const double* atoms, const double* probs) {
    for (int k = 0; k < K; ++k) {
      for (int j = 0; j < P; ++j) out[0][b * K + k] += probs[j] * Hat(k, atoms[j]).first;
    }
  }

  void ProjectGrad(int b) {
    for (int i = b * P; i < (b + 1) * P; ++i) {
      for (int k = 0; k < K; ++k) {
        const auto [height, slope] = Hat(k, Get("atoms", i));
        out[0][i] += Get("upstream", b * K + k) * Get("probs", i) * slope;
        out[1][i] += Get("upstream", b * K + k) * height;
      }
    }
  }

  static Values Softmax(const double* logits, int count) {
    Values probs(count);
    double total = 0;
    for (int k = 0; k < count; ++k) total += probs[k] = std::exp(logits[k]);
    for (double& p : probs) p /= total;
    return probs;
  }

  void Categorical(int b) {
    Values means(A), moved(P);
    for (int a = 0; a < A; ++a) {
      const Values probs = Softmax(At("logits", (b * A + a) * P), P);
      for (int j = 0; j < P; ++j) means[a] += probs[j] * Get("atoms", j);
    }
    for (int j = 0; j < P; ++j)
      moved[j] = Get("rewards", b) + Get("pcontinues", b) * Get("atoms", j);
    Project(b, moved.data(), Softmax(At("logits", (b * A + Best(b, means.data())) * P), P).data());
  }

  void CrossEntropy(int b) {
    const int start = (b * A + Get("actions", b)) * K;
    const Values probs = Softmax(At("logits", start), K);
    const double* labels = At("labels", b * K);
    for (int k = 0; k < K; ++k) {
      if (problem_.op == kActionCrossEntropy) {
        out[0][b] -= labels[k] * std::log(probs[k]);
        continue;
      }
      const double weight = Get("upstream", b) * labels[k];
      for (int j = 0; j < K; ++j) out[0][start + j] += weight * (probs[j] - (j == k));
    }
  }

  void Quantile(int b) {
    const double kappa = Get("kappa");
    for (int i = b * N; i < (b + 1) * N; ++i) {
      const double tau = Get("taus", i), q = Get("quantiles", i), *y = At("targets", b * M);
      for (int j = 0; j < M; ++j) {
        const double u = y[j] - q, weight = std::abs(tau - (u < 0)) / M;
        out[0][b] += weight * (kappa > 0 ? Huber(u, kappa) : std::abs(u));
        out[1][i] -= weight * (kappa > 0 ? std::clamp(u, -kappa, kappa) : (u > 0) - (u < 0));
      }
    }
  }
};

}  // namespace rlops

#endif  // TESTS_NATIVE_FORMULAS_H_
