// The ranges of the options, and the rules that tie one option to another.
#pragma once

#include <lacuna/models/drawing.h>
#include <lacuna/models/training.h>

namespace lacuna::models {

// These throw an OptionError for an option that is out of range, for options that contradict each other, and for an
// output that would replace an input, another output or a file of another kind.
void check_options(const TrainOptions& options);
void check_options(const EvaluateOptions& options);
void check_options(const DrawOptions& options);
/// For a run whose task is not a ranking.
void refuse_ranking_options(const TrainOptions& options);
[[noreturn]] void refuse_time_without_trial();
/// Refuses what does not suit the kind of run: a stream or epochs, keyed or not, and its strategy.
void check_stream_options(const TrainOptions& options);
/// Throws if any of the data is piped in. `reader` names the option that needs to read it twice.
void refuse_pipes(const TrainOptions& options, std::string_view reader);
/// For a run whose `ranks` are to form groups.
void check_group_options(const TrainOptions& options, int ranks);

}  // namespace lacuna::models
