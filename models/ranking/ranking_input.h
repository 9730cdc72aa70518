// Reading the files of a ranking run: the log, and the features of its users and items.
#pragma once

#include "models/file/model_archive.h"
#include "models/ranking/interactions.h"
#include "models/run/examples.h"

namespace lacuna::models {

struct RankingInput {
  Catalog catalog;
  /// Each pair of the log once, in an order that looks random. The weights' mean is 1.
  std::vector<Interaction> pairs;
  /// A deep model has its graph here.
  ModelSpec spec;
  /// For a model that reads histories: the most items that it reads, whether it gives a vector for each position, and
  /// the log in order.
  int64_t history_length = 0;
  bool is_by_position = false;
  std::vector<Histories::Event> events{};
};

/// Every rank reads everything, since each needs all of a user's items. A resumed model's catalog is extended.
RankingInput read_ranking_input(const TrainOptions& options, const ModelArchive* resumed, const Messenger& messenger);

std::unique_ptr<Examples> read_interactions(const TrainOptions& options, const ModelArchive* resumed,
                                            const Cluster& cluster, const Messenger& messenger);

}  // namespace lacuna::models
