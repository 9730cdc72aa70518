find_package(nlohmann_json REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

# All that a service needs in order to predict. It links neither MPI nor Graphviz.
lacuna_library(serving
  PUBLIC_HEADERS embeddings.h model.h model_file.h network.h predictor.h scores.h
  SOURCES
    file/embeddings.cc
    file/model_file.cc
    kinds/serving.cc
    network/amounts.cc
    network/builder.cc
    network/columns.cc
    network/losses.cc
    network/model.cc
    network/rank.cc
    network/spreads.cc
    network/stored_network.cc
    ranking/candidate_sampler.cc
    ranking/catalog.cc
    ranking/fold_in.cc
    ranking/histories.cc
    ranking/interactions.cc
    ranking/ranker.cc
    ranking/ranking_loss.cc
    ranking/ranking_scores.cc
    ranking/recommender.cc
    ranking/two_towers.cc
    serve/context_scorer.cc
    serve/context_split.cc
    serve/explainer.cc
    serve/mixed_rows.cc
    serve/predictor.cc
    serve/requests.cc
    serve/scorer.cc
    serve/scores.cc
    serve/scoring.cc
    serve/trained_rows.cc
    tabular/ready_made.cc
  USES lacuna::optim lacuna::data
  LINKS nlohmann_json::nlohmann_json)

lacuna_library(models
  PUBLIC_HEADERS command.h drawing.h option_names.h option_table.h report.h training.h training_world.h
  SOURCES
    file/starting.cc
    kinds/training.cc
    ranking/pair_examples.cc
    ranking/ranking_examples.cc
    ranking/ranking_input.cc
    ranking/sequence_examples.cc
    run/bad_rows.cc
    run/best_epoch.cc
    run/continuing.cc
    run/curves.cc
    run/drawing.cc
    run/epoch_source.cc
    run/evaluate.cc
    run/event_log.cc
    run/fitting.cc
    run/hold_out.cc
    run/input_names.cc
    run/joined_inputs.cc
    run/model_choice.cc
    run/objective.cc
    run/optimizers.cc
    run/option_checks.cc
    run/option_table.cc
    run/rank_inputs.cc
    run/recipe.cc
    run/report.cc
    run/run_ending.cc
    run/save_places.cc
    run/stop_signals.cc
    run/stream_input.cc
    run/stream_rows.cc
    run/stream_source.cc
    run/train.cc
    run/trainer.cc
    run/training_run.cc
    tabular/arrivals.cc
    tabular/carry_over.cc
    tabular/deep.cc
    tabular/hiding.cc
    tabular/label_shape.cc
    tabular/labelled_examples.cc
    tabular/labelled_rows.cc
    tabular/new_unit.cc
    tabular/strangers.cc
    tabular/stream_model.cc
    tabular/zooms.cc
  USES lacuna::serving lacuna::distributed lacuna::io
  LINKS nlohmann_json::nlohmann_json PkgConfig::isal)
