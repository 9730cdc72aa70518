#include "distributed/coded/codes/design.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace lacuna::detail {
namespace {

using distributed::CodeOptions;
using distributed::Scheme;

int64_t load_of(const CodeOptions& options) {
  return options.load ? *options.load : int64_t{options.stragglers} + options.reduction;
}

void check_triple(int workers, const CodeOptions& options) {
  const int64_t d = load_of(options);
  const int64_t s = options.stragglers;
  const int64_t m = options.reduction;
  if (s + m <= d && d <= workers) return;
  std::vector<std::string> nearest;
  const auto offer = [&](int64_t load, int64_t stragglers, int64_t reduction) {
    const std::string triple = fmt::format("({}, {}, {})", load, stragglers, reduction);
    if (load <= workers && stragglers >= 0 && reduction >= 1 && std::ranges::count(nearest, triple) == 0)
      nearest.push_back(triple);
  };
  const int64_t load = std::clamp<int64_t>(std::min(d, s + m), 1, workers);
  offer(s + m, s, m);
  offer(load, std::min(s, load - 1), load - std::min(s, load - 1));
  offer(load, load - std::min(m, load), std::min(m, load));
  throw Error(
      fmt::format("no code has (load, stragglers, reduction) = ({}, {}, {}) on {} worker{}: stragglers + reduction <= "
                  "load <= workers must hold; the nearest possible: {}",
                  d, s, m, workers, workers == 1 ? "" : "s", fmt::join(nearest, ", ")));
}

std::vector<double> thetas_for(int workers, const CodeOptions& options) {
  std::vector<double> thetas = options.thetas;
  if (thetas.empty()) {
    thetas.resize(workers % 2);
    for (int i = 0; i < workers / 2; ++i) thetas.insert(thetas.end(), {1 + i / 2.0, -1 - i / 2.0});
    std::ranges::sort(thetas);
  }
  if (std::ssize(thetas) != workers || !std::ranges::all_of(thetas, [](double x) { return std::isfinite(x); }) ||
      std::set(thetas.begin(), thetas.end()).size() != thetas.size()) {
    throw Error(fmt::format("thetas must be {} distinct finite numbers, one for each worker", workers));
  }
  return thetas;
}

}  // namespace

void check_code_options(const CodeOptions& options) {
  if (options.stragglers < 0) throw Error(fmt::format("stragglers must be at least 0, not {}", options.stragglers));
  if (options.reduction < 1) throw Error(fmt::format("reduction must be at least 1, not {}", options.reduction));
  if (!(options.tolerance > 0)) throw Error(fmt::format("tolerance must be above 0, not {}", options.tolerance));
  if (!options.thetas.empty() && options.scheme != Scheme::POLYNOMIAL)
    throw Error("thetas are for Scheme::POLYNOMIAL only");
  const bool repeats = options.scheme == Scheme::CYCLIC_REPETITION || options.scheme == Scheme::FRACTIONAL_REPETITION;
  if (repeats && options.reduction != 1)
    throw Error(fmt::format("a repetition code has a reduction of 1, not {}", options.reduction));
}

CodeDesign::CodeDesign(int worker_count, const CodeOptions& options) : workers(worker_count), parts(options.reduction) {
  if (workers < 1 || workers > kMostWorkers)
    throw Error(fmt::format("a code has from 1 to {} workers, not {}", kMostWorkers, workers));
  check_code_options(options);
  check_triple(workers, options);
  load = static_cast<int>(load_of(options));
  if (options.scheme == Scheme::FRACTIONAL_REPETITION && workers % load != 0)
    throw Error(fmt::format("fractional repetition needs the load, {}, to divide the {} workers", load, workers));

  const bool is_grouped = options.scheme == Scheme::GROUPED || options.scheme == Scheme::FRACTIONAL_REPETITION;
  for (int first = 0; first < workers; first += groups.back().code->members) {
    const GroupSize size{is_grouped && workers - first >= 2 * load ? load : workers - first, load, parts};
    if (first > 0 && size.members == load) {
      groups.push_back({first, groups.back().code});
      continue;
    }
    groups.push_back(
        {first, std::make_shared<GroupCode>(options.scheme == Scheme::POLYNOMIAL
                                                ? polynomial_code(size, thetas_for(workers, options), options.tolerance)
                                                : random_code(size, options.tolerance))});
    error_bound = std::max(error_bound, groups.back().code->error_bound);
  }
  if (error_bound <= options.tolerance) return;
  throw Error(
      fmt::format("this code cannot decode accurately: with float32 messages its relative error may reach {:.1e} or "
                  "more, against a "
                  "tolerance of {:.1e}; use {}",
                  error_bound, options.tolerance,
                  is_grouped ? "fewer stragglers, a smaller reduction, or a number of workers that the load divides"
                             : "the grouped scheme, whose error does not grow with the workers"));
}

const WorkerGroup& CodeDesign::group_of(int worker) const {
  if (worker < 0 || worker >= workers)
    throw Error(fmt::format("there is no worker {}: this code's are 0 to {}", worker, workers - 1));
  return groups[std::min<size_t>(worker / load, groups.size() - 1)];
}

std::vector<int> CodeDesign::missing_workers(const std::vector<bool>& present) const {
  std::vector<int> absent;
  for (const WorkerGroup& group : groups) {
    const auto members = present.begin() + group.first;
    if (std::count(members, members + group.code->members, true) >= group.code->needed()) continue;
    for (int member = 0; member < group.code->members; ++member) {
      if (!members[member]) absent.push_back(group.first + member);
    }
  }
  return absent;
}

std::vector<GroupDecoding> CodeDesign::decoding(const std::vector<bool>& present) const {
  if (const std::vector<int> absent = missing_workers(present); !absent.empty()) {
    throw Error(fmt::format("the sum cannot be decoded without worker{} {}: at most {} may be missing{}",
                            absent.size() > 1 ? "s" : "", fmt::join(absent, ", "), load - parts,
                            groups.size() > 1 ? " from a group" : ""));
  }
  std::vector<GroupDecoding> decodings;
  for (const WorkerGroup& group : groups) {
    std::vector<int> members;
    for (int member = 0; std::ssize(members) < group.code->needed(); ++member) {
      if (present[group.first + member]) members.push_back(member);
    }
    std::vector<double> weights = group.code->decoding_weights(members);
    for (int& member : members) member += group.first;
    decodings.push_back({&group, std::move(members), std::move(weights)});
  }
  return decodings;
}

}  // namespace lacuna::detail
