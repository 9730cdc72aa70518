#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "tools/bench/benchmarks.h"

int main(int argc, char** argv) try {
  namespace bench = lacuna::bench;
  bench::Settings settings;
  CLI::App app("Lacuna's benchmarks.", "lacuna-bench");
  app.require_subcommand(1);
  app.set_version_flag("--version", "lacuna-bench " LACUNA_VERSION);
  const auto add = [&](const char* name, const char* description, auto benchmark) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("--threads", settings.threads, "Threads; by default one a core")->check(CLI::Range(1, 1024));
    command->add_flag("--json", settings.json, "Print one JSON object a line");
    command->callback([&settings, benchmark] { bench::print(benchmark(settings), settings); });
    return command;
  };
  CLI::App* step = add("step", "Time and peak memory of a training step of typical models", bench::step);
  step->add_option("WORKLOAD", settings.step.workloads, "All but tables and tiny by default")
      ->check(CLI::IsMember(bench::step_workloads()));
  step->add_option("--optimizer", settings.step.optimizer, "adagrad by default")
      ->check(CLI::IsMember(bench::step_optimizers()));
  step->add_option("--width", settings.step.width, "The width of every table's rows")->check(CLI::Range(1, 4096));
  step->add_option("--times-batch", settings.step.times_batch, "Multiply the batch size")->check(CLI::Range(1, 100));
  step->add_option("--times-rows", settings.step.times_rows, "Multiply each table's rows")->check(CLI::Range(1, 100));
  step->add_option("--times-tables", settings.step.times_tables, "Multiply the 26 tables of `tables`")
      ->check(CLI::Range(1, 100));
  step->add_flag("!--no-fuse", settings.step.fuse, "Run the graph as it was written");
  step->add_flag("--bfloat16", settings.step.bfloat16, "Round the operands of matrix products to bfloat16");
  step->add_flag_callback(
      "--bfloat16-tables", [&] { settings.step.table_precision = lacuna::Table::Precision::BFLOAT16; },
      "Store the tables in bfloat16");
  step->add_flag("--keyed", settings.step.keyed, "Use keyed tables");
  step->add_flag("--dump", settings.step.dump, "Print each step's graph on standard error");
  step->add_flag("--profile", settings.step.profile, "Print each step's profile on standard error");
  step->add_option("--trace", settings.step.trace, "Save a trace of more steps of the last workload to this file");
  add("aggregation", "Time and planned memory of each aggregation method, on 64 terms of 4 MiB", bench::aggregation);
  add("allreduce", "Under mpirun: each sparse allreduce, and a raw allgather", bench::allreduce)
      ->add_flag("--sweep", settings.sweep, "Over a range of sizes and densities");
  CLI::App* ranks =
      add("ranks", "Under mpirun: a training step under each strategy, with one thread a rank", bench::ranks);
  ranks->add_option("WORKLOAD", settings.ranks.workloads, "bags and deep by default")
      ->check(CLI::IsMember(bench::step_workloads()));
  ranks->add_option("--strategy", settings.ranks.strategies, "Both by default")
      ->check(CLI::IsMember({"allreduce", "sharded"}));
  ranks->add_option("--rounds", settings.ranks.rounds, "Turns of 8 steps for each strategy; 20 by default")
      ->check(CLI::Range(1, 1000));
  CLI::App* read =
      add("read", "Under mpirun: parsing a file on all ranks and on one, with one thread a rank", bench::read);
  read->add_option("DATA", settings.read.data, "A file that lacuna train takes")->required();
  read->add_option("--label", settings.read.label, "The column to predict");
  read->add_flag("!--no-header", settings.read.header, "The first line is a row");
  read->add_option("--rounds", settings.read.rounds, "3 by default")->check(CLI::Range(1, 1000));
  CLI::App* coded =
      add("coded", "Under mpirun: logistic regression with each gradient code, with injected delays", bench::coded);
  coded->add_option("DATA", settings.coded.data, "A CSV file of categories, with a header")->required();
  coded->add_option("--label", settings.coded.label,
                    "The column to predict; by default ACTION, as in the paper's data");
  coded->add_option("--steps", settings.coded.steps, "Steps in each run; 100 by default")
      ->check(CLI::Range(1, 1'000'000));
  coded->add_option("--delay-ms", settings.coded.delay_ms, "One worker's delay in each step; 150 by default")
      ->check(CLI::Range(0, 60'000));
  coded->add_option("--max-load", settings.coded.most_load, "The largest d to try; 5 by default")
      ->check(CLI::Range(2, 16));
  coded->add_option("--only", settings.coded.only, "Measure only the codes with a coordinator, or only groups")
      ->check(CLI::IsMember({"coordinator", "groups"}));
  CLI::App* serve = add("serve", "Latency and throughput of a Predictor, from text to prediction", bench::serve);
  CLI::Option* model =
      serve->add_option("MODEL", settings.serve.model, "By default an fm, trained on a generated log of 39 columns");
  model->needs(serve->add_option("DATA", settings.serve.data, "Rows for the model, one on each line"));
  serve->add_flag("--candidates", settings.serve.candidates, "Compare a context and 200 candidates with 200 whole rows")
      ->excludes(model);
  serve->add_option("--rounds", settings.serve.rounds, "Times to measure each case; 5 by default")
      ->check(CLI::Range(1, 1000));
  CLI::App* top_k = add("top-k", "Time and peak memory to find each user's best items", bench::top_k);
  top_k->add_option("--users", settings.top_k.users, "100,000 by default")->check(CLI::Range(1, 100'000'000));
  top_k->add_option("--items", settings.top_k.items, "100,000 by default")->check(CLI::Range(1, 100'000'000));
  top_k->add_option("--width", settings.top_k.width, "64 by default")->check(CLI::Range(1, 4096));
  top_k->add_option("-k", settings.top_k.k, "10 by default")->check(CLI::Range(1, 1'000'000));
  top_k->add_option("--excluded", settings.top_k.excluded, "Items that each user must not get; none by default")
      ->check(CLI::Range(0, 1'000'000));
  top_k->add_option("--rounds", settings.top_k.rounds, "3 by default")->check(CLI::Range(1, 1'000'000));
  CLI::App* sasrec = add("sasrec", "An epoch of SASRec, or what one long history adds to a step", bench::sasrec_epochs);
  sasrec->add_option("HISTORIES", settings.sasrec.histories, "A line of item numbers for each user, in order")
      ->check(CLI::ExistingFile);
  sasrec->add_option("--rounds", settings.sasrec.rounds, "5 by default")->check(CLI::Range(1, 1000));
  add("network", "An epoch of a Network, and of the same graph in a hand-written loop", bench::network);
  add("keyed", "A training step with keyed tables and with fixed ones, in turns", bench::keyed_steps)
      ->add_option("WORKLOAD", settings.keyed.workloads, "mf, bags and deep by default")
      ->check(CLI::IsMember(bench::step_workloads()));
  CLI::App* growth = add("growth", "The slowest step and the memory of a keyed table that grows", bench::growth);
  growth->add_option("--rows", settings.keyed.rows, "50,000,000 by default")->check(CLI::Range(1, 2'000'000'000));
  growth->add_option("--width", settings.keyed.width, "16 by default")->check(CLI::Range(1, 4096));
  growth->add_flag("--expiry", settings.keyed.expires, "End with steps in which keys expire");
  add("delta", "Bytes and time of a delta after a hundredth of the rows changed, beside a full save", bench::delta);
  add("load", "Time to load a checkpoint, and to read and hash its file", bench::load)
      ->add_option("--mib", settings.checkpoint_mib, "The checkpoint's size; 1024 by default")
      ->check(CLI::Range(1, 1 << 20));
  CLI::App* saving =
      add("saving", "A run of a 1 GB model that saves all the time, beside one that does not", bench::saving);
  saving->add_option("--mib", settings.checkpoint_mib, "The model's size; 1024 by default")
      ->check(CLI::Range(1, 1 << 17));
  saving->add_option("--rows", settings.saving.rows, "4,000,000 by default")->check(CLI::Range(1'000, 1'000'000'000));
  saving->add_option("--epochs", settings.saving.epochs, "4 by default")->check(CLI::Range(1, 1000));
  saving->add_option("--seconds", settings.saving.seconds, "Between saves; 2 by default")->check(CLI::Range(0.01, 1e6));
  saving->add_option("--rounds", settings.saving.rounds, "3 by default")->check(CLI::Range(1, 1000));
  add("accuracy", "The worst decoding error of two gradient codes; * marks one that is refused", bench::accuracy);
  add("chain", "Time to differentiate, compile and run chains of up to 200,000 nodes", bench::chain);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "lacuna-bench: " << error.what() << '\n';
  return 1;
}
