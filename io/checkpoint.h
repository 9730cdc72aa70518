// A Runtime's weights, optimizer state, seed and step count as one safetensors file, or as a folder of them.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace lacuna::io {

/// The save is atomic: whatever happens, `path` holds either what it held before or the whole new checkpoint. The
/// deltas `path`.delta-1, -2 and so on go with the old checkpoint. The save throws instead of replacing a file that is
/// not one of Lacuna's checkpoints, or a model that a run of `models::train` is writing.
///
/// If the weights or the optimizer state are not finite, the save throws NonFiniteError instead of replacing a file. To
/// look at such values, save to a new path. A frozen variable may hold infinities.
///
/// Evaluation steps that have run before go on during a save. Training waits until the weights have been copied out,
/// but does not wait for the disk.
///
/// Under `distributed::sharded`, every rank calls it, and `path` becomes a folder with a file from each rank. All the
/// ranks must see that same folder. Any Runtime can load the folder, on any number of ranks.
void save_checkpoint(const Runtime& runtime, const std::string& path);

/// Extra data that a program saves in a checkpoint because it needs the data in order to use the weights.
struct UserData {
  /// UTF-8 texts, which other safetensors readers see as the file's metadata. A key may not start with "lacuna.".
  std::map<std::string, std::string> metadata{};
  /// Named lists of byte strings, such as the word that each row of a table stands for.
  std::map<std::string, std::vector<std::string>> vocabularies{};

  friend bool operator==(const UserData&, const UserData&) = default;
};

void save_checkpoint(const Runtime& runtime, const std::string& path, const UserData& user_data);
/// Reads only the UserData, and no weights. A program can call this first, and then build a graph of the right size.
UserData load_user_data(const std::string& path);

/// Says which tensor of a file holds a variable.
struct StoredTensor {
  /// The tensor's name in the file. Empty means the variable's own name.
  std::string name{};
  /// True if the tensor is [columns, rows] and the variable [rows, columns], as with the weight of PyTorch's nn.Linear.
  bool transposed = false;
};

/// What a partial load did, by the names of variables and of optimizer state. Each list is in ascending order.
struct LoadReport {
  /// A line for each list that is not empty.
  std::string describe() const;

  std::vector<std::string> taken{};
  /// The graph's variables that keep the values they had, or get their initial ones.
  std::vector<std::string> not_loaded{};
  /// What the file holds and the load did not use.
  std::vector<std::string> left_in_file{};
};

struct LoadOptions {
  /// For fine-tuning: reads parameters and tables, and leaves optimizer state, the seed and the step count as they are.
  /// The file may then be any safetensors file, with weights of F32, F64, F16 or BF16.
  bool weights_only = false;
  /// Says where to find the variables that the file holds under another name, or transposed. The key is the variable's
  /// name. If it lists every variable of the graph, the file may hold any other tensors.
  std::map<std::string, StoredTensor> stored_as{};
  /// Lets a table have more rows than its tensor in the file. The stored rows become the table's first rows, and the
  /// other rows keep their values. The table's optimizer state grows in the same way.
  bool grow_tables = false;
  /// If set, the load takes each variable that the file holds with the same shape, leaves the others as they are, and
  /// fills in this report. So a new layer keeps its initial values, and a table keeps its optimizer state when only
  /// another variable's optimizer has changed.
  LoadReport* partial = nullptr;
};

/// Variables are matched by name. Every variable of the Runtime's graph, optimizer state included, must be in the file
/// with the same shape, and every trained variable of the file must be in the graph. The file may hold more optimizer
/// state, so a graph without an optimizer can load a training checkpoint. To resume training, load after `minimize`.
///
/// A file is refused if it lacks a variable, is damaged or has a newer format. The Runtime is then unchanged. Loading
/// is quickest before the first step: the file is then read only once, and no initializer runs. Later it is read twice,
/// first to check it. If the disk fails during the second reading, the load throws and the weights are partly replaced.
void load_checkpoint(Runtime& runtime, const std::string& path, const LoadOptions& options = {});

/// Saves only what has changed since the Runtime's last save or load: the changed rows of its tables, the keys that
/// have gone, and all the parameters. That earlier file may be a delta too. It never replaces a full save. In
/// other ways it is like `save_checkpoint`.
void save_delta(const Runtime& runtime, const std::string& path, const UserData& user_data = {});

/// Loads the delta that follows the file that the Runtime loaded last. It loads only weights if that load did. An
/// evaluation step sees the weights as they were before or as they are after.
///
/// A delta is refused if it is damaged, belongs to another chain, or comes after one that has not been loaded. It is
/// also refused if the weights have changed since that last load. The Runtime is then unchanged.
void load_delta(Runtime& runtime, const std::string& path);

inline constexpr double kDefaultCheckpointSeconds = 30;

/// If neither interval is set, a save comes every kDefaultCheckpointSeconds.
struct CheckpointOptions {
  std::optional<int64_t> every_steps{};
  std::optional<double> every_seconds{};
  /// Called as each save begins, on the training thread. Use it for the loop's position.
  std::function<UserData()> user_data{};
};

/// Keeps `path` up to date while training goes on. Another thread writes each save, as a delta if that is cheaper, and
/// the chain is folded as it grows. Whenever the program is killed, `load_checkpoint` and `load_user_data` find the
/// state of one step. A `save_checkpoint` to another path does not disturb the chain.
///
/// The ranks that would call `save_checkpoint` make a Checkpointer, and make the same calls on it. It borrows the
/// Runtime, and belongs to the thread that trains.
class Checkpointer {
 public:
  /// Throws if a checkpoint cannot be saved at `path`.
  Checkpointer(const Runtime& runtime, const std::string& path, CheckpointOptions options = {});
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  /// Gives up a save that is under way.
  ~Checkpointer();

  /// Begins a save if one is due. Throws if a save has failed, which leaves the one before it whole.
  void after_step();
  /// Saves the present state in the quickest way, and waits for the disk. Call it on a warning.
  void save();
  /// Like `save_checkpoint`, so that no delta is left.
  void finish();
  /// The step count of the last save that is known to be on the disk.
  std::optional<int64_t> saved_step() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lacuna::io
