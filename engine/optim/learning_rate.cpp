#include "engine/optim/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace baton {
namespace {

// From 1 down to 0 as `progress` goes from 0 to 1.
double cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

double warmup_family(const SchedulerConfig& s, double lr, double update, double total) {
  const double i = update - 2;
  const double warmup = std::max(2.0, static_cast<double>(s.warmup_num_steps));
  const double decay_length = std::max(1.0, total - warmup);
  const double warmed = i < 0                              ? 0
                        : s.warmup_type == WarmupType::Log ? std::log(i + 1) / std::log(warmup)
                                                           : i / warmup;

  if (s.type == SchedulerType::WarmupCosine) {
    if (i < 0) return 0;
    if (i < warmup) return lr * std::lerp(s.warmup_min_ratio, 1.0, warmed);
    return lr * std::lerp(s.cos_min_ratio, 1.0, cosine(std::min(1.0, (i - warmup + 1) / decay_length)));
  }
  const double after = s.type == SchedulerType::Warmup ? 1 : std::max(0.0, (total - i) / decay_length);
  return std::lerp(s.warmup_min_lr, s.warmup_max_lr, i < warmup ? warmed : after);
}

Rates one_cycle(const SchedulerConfig& s, Rates rates, int64_t update) {
  const auto done = static_cast<double>(update - 1);
  const auto rise = static_cast<double>(s.cycle_first_step_size);
  const auto fall = static_cast<double>(s.cycle_second_step_size);
  double momentum = 0;
  if (done < rise + fall) {
    double height = done <= rise ? done / rise : (rise + fall - done) / fall;
    const auto stairs =
        static_cast<double>(done <= rise ? s.cycle_first_stair_count : s.cycle_second_stair_count);
    if (stairs > 0) height = std::floor(height * stairs) / stairs;
    rates.lr = std::lerp(s.cycle_min_lr, s.cycle_max_lr, height);
    momentum = update == 1 ? s.cycle_min_mom : std::lerp(s.cycle_max_mom, s.cycle_min_mom, height);
  } else {
    const double decays =
        s.decay_step_size > 0 ? (done - rise - fall) / static_cast<double>(s.decay_step_size) : 0;
    rates.lr = s.cycle_min_lr / (1 + s.decay_lr_rate * decays);
    momentum = s.cycle_max_mom * (1 + s.decay_mom_rate * decays);
  }
  if (s.cycle_momentum) {
    rates.beta1 = momentum;
    rates.beta2 = 0.99;
  }
  return rates;
}

double annealing(const SchedulerConfig& s, double lr, double update, double total) {
  const double done = update - 1;
  const double warmup = s.warmup_fraction * total;
  // A warm-up of less than one step must not lift the first update above the peak.
  if (warmup > 0 && done <= warmup) return lr * std::max(1.0, done) / std::max(1.0, warmup);
  const double progress = (done - warmup) / std::max(total - warmup, 1e-9);
  switch (s.decay_style) {
    case DecayStyle::Linear:
      return std::max(s.min_lr, lr * (1 - progress));
    case DecayStyle::Cosine:
      return std::max(s.min_lr, std::lerp(s.min_lr, lr, cosine(progress)));
    case DecayStyle::Exponential:
      return std::max(s.min_lr, lr * std::exp(-0.693 * progress));
    case DecayStyle::Constant:
      break;
  }
  return std::max(s.min_lr, lr);
}

// As transformers' `get_wsd_schedule`, with a linear warm-up: the height between the lowest rate and the
// peak.
double warmup_stable_decay(const SchedulerConfig& s, double update, double total) {
  const double done = update - 1;
  const auto warmup = static_cast<double>(s.warmup_num_steps);
  const auto decay = static_cast<double>(s.decay_num_steps);
  if (done < warmup) return done / warmup;
  if (decay <= 0 || done < total - decay) return 1;
  const double progress = std::min(1.0, (done - (total - decay)) / decay);
  if (s.decay_type == DecayType::Cosine) return cosine(progress);
  return 1 - (s.decay_type == DecayType::Linear ? progress : std::sqrt(progress));
}

}  // namespace

Rates rates_at(const SchedulerConfig& stated, const OptimizerConfig& optimizer, int64_t update,
               int64_t run_length) {
  const SchedulerConfig scheduler = stated.scaled_to(run_length);
  Rates rates{optimizer.lr, optimizer.beta1, optimizer.beta2};
  const auto total = static_cast<double>(scheduler.length_in(run_length));
  switch (scheduler.type) {
    case SchedulerType::Constant:
      break;
    case SchedulerType::Warmup:
    case SchedulerType::WarmupDecay:
    case SchedulerType::WarmupCosine:
      rates.lr = warmup_family(scheduler, optimizer.lr, static_cast<double>(update), total);
      break;
    case SchedulerType::WarmupStableDecay:
      rates.lr *= std::lerp(scheduler.min_lr_ratio, 1.0,
                            warmup_stable_decay(scheduler, static_cast<double>(update), total));
      break;
    case SchedulerType::OneCycle:
      return one_cycle(scheduler, rates, update);
    case SchedulerType::Annealing:
      rates.lr = annealing(scheduler, optimizer.lr, static_cast<double>(update), total);
      break;
  }
  return rates;
}

}  // namespace baton
