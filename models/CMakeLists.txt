find_package(nlohmann_json REQUIRED)

# All that a service needs in order to predict. It links neither MPI nor Graphviz.
lacuna_library(serving
  PUBLIC_HEADERS embeddings.h model.h model_file.h option_names.h predictor.h scores.h
  SOURCES
    serving/catalog.cc serving/embeddings.cc serving/interactions.cc serving/model.cc serving/model_file.cc
    serving/option_names.cc serving/predictor.cc serving/ranker.cc serving/ranking_scores.cc serving/recommender.cc
    serving/requests.cc serving/scoring.cc serving/trained_rows.cc
  USES lacuna::optim lacuna::data)

lacuna_library(models
  PUBLIC_HEADERS drawing.h report.h training.h training_world.h
  SOURCES
    training/arrivals.cc training/bad_rows.cc training/candidate_sampler.cc training/carry_over.cc training/curves.cc
    training/drawing.cc training/evaluate.cc training/fitting.cc training/hold_out.cc training/labelled_examples.cc
    training/labelled_rows.cc training/objective.cc training/optimizers.cc training/option_checks.cc
    training/ranking_examples.cc training/ranking_input.cc training/recipe.cc training/report.cc training/run_ending.cc
    training/save_places.cc training/strangers.cc training/stream_model.cc training/stream_run.cc training/train.cc
    training/trainer.cc training/training_run.cc training/zooms.cc
  USES lacuna::serving lacuna::distributed lacuna::io
  LINKS nlohmann_json::nlohmann_json)
