#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/graph/error.h>

#include <algorithm>

#include "distributed/coded/codes/design.h"
#include "distributed/coded/codes/mixing.h"

namespace lacuna::distributed {
namespace {

std::vector<bool> presence_of(const detail::CodeDesign& design, const std::vector<int>& survivors) {
  std::vector<bool> present(design.workers);
  for (const int worker : survivors) {
    design.group_of(worker);
    if (present[worker]) throw Error(fmt::format("worker {} is among the survivors twice", worker));
    present[worker] = true;
  }
  return present;
}

}  // namespace

Code::Code(int workers, const CodeOptions& options) : design_(std::make_shared<detail::CodeDesign>(workers, options)) {}

int Code::workers() const { return design_->workers; }
int Code::load() const { return design_->load; }
int Code::stragglers() const { return design_->load - design_->parts; }
int Code::reduction() const { return design_->parts; }
double Code::error_bound() const { return design_->error_bound; }

std::vector<int> Code::subsets(int worker) const {
  std::vector<int> held(load());
  for (int i = 0; i < load(); ++i) held[i] = design_->group_of(worker).subset(worker, i);
  return held;
}

double Code::coefficient(int worker, int subset, int part) const {
  const detail::WorkerGroup& group = design_->group_of(worker);
  if (subset < 0 || subset >= workers() || part < 0 || part >= reduction()) {
    throw Error(fmt::format("there is no part {} of subset {}: this code has {} parts of {} subsets", part, subset,
                            reduction(), workers()));
  }
  for (int held = 0; held < load(); ++held) {
    if (group.subset(worker, held) == subset) return group.code->coefficients(worker - group.first, held)[part];
  }
  return 0;
}

template <CodedNumber T>
std::vector<T> Code::encode(int worker, const std::vector<std::vector<T>>& gradients) const {
  const detail::WorkerGroup& group = design_->group_of(worker);
  if (std::ssize(gradients) != load())
    throw Error(fmt::format("encode takes the gradients of the worker's {} subsets, not {}", load(), gradients.size()));
  std::vector<detail::HeldGradient<T>> held(load());
  for (int i = 0; i < load(); ++i) {
    if (gradients[i].size() != gradients[0].size())
      throw Error(fmt::format("the gradients' lengths differ: {} and {}", gradients[0].size(), gradients[i].size()));
    held[i] = {gradients[i], group.code->coefficients(worker - group.first, i)};
  }
  std::vector<T> message(detail::ceil_div(std::ssize(gradients[0]), reduction()));
  detail::encode_values<T>(held, message);
  return message;
}

bool Code::can_decode(const std::vector<int>& survivors) const {
  return design_->can_decode(presence_of(*design_, survivors));
}

std::vector<std::vector<double>> Code::decoding_weights(const std::vector<int>& survivors) const {
  std::vector<std::vector<double>> by_worker(workers(), std::vector<double>(reduction()));
  for (const detail::GroupDecoding& group : design_->decoding(presence_of(*design_, survivors))) {
    for (int64_t i = 0; i < std::ssize(group.workers); ++i)
      std::copy_n(group.weights.begin() + i * reduction(), reduction(), by_worker[group.workers[i]].begin());
  }
  std::vector<std::vector<double>> weights(survivors.size());
  std::ranges::transform(survivors, weights.begin(), [&](int worker) { return by_worker[worker]; });
  return weights;
}

template <CodedNumber T>
std::vector<T> Code::decode(const std::map<int, std::vector<T>>& messages, int64_t length) const {
  const int64_t message_length = length / reduction() + (length % reduction() != 0 ? 1 : 0);
  std::vector<int> survivors;
  for (const auto& [worker, message] : messages) {
    survivors.push_back(worker);
    if (length >= 0 && std::ssize(message) == message_length) continue;
    throw Error(fmt::format("worker {}'s message of {} values is not that of a gradient of {}", worker, message.size(),
                            length));
  }
  const std::vector<detail::GroupDecoding> groups = design_->decoding(presence_of(*design_, survivors));
  std::vector<T> sum(length);
  for (const detail::GroupDecoding& group : groups) {
    std::vector<const T*> used(group.workers.size());
    std::ranges::transform(group.workers, used.begin(), [&](int worker) { return messages.at(worker).data(); });
    detail::add_decoded<T>(used, group.weights, sum);
  }
  return sum;
}

template std::vector<float> Code::encode(int, const std::vector<std::vector<float>>&) const;
template std::vector<double> Code::encode(int, const std::vector<std::vector<double>>&) const;
template std::vector<float> Code::decode(const std::map<int, std::vector<float>>&, int64_t) const;
template std::vector<double> Code::decode(const std::map<int, std::vector<double>>&, int64_t) const;

}  // namespace lacuna::distributed
