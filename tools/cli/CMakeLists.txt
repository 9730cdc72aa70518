find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The name `lacuna` belongs to the library's target.
add_executable(lacuna_cli
  console.cc course.cc curves.cc export.cc graph.cc interrupts.cc main.cc model.cc model_file.cc optimizers.cc plan.cc
  predict.cc progress_bar.cc recipe.cc report.cc scoring.cc train.cc trainer.cc usage.cc)
set_target_properties(lacuna_cli PROPERTIES OUTPUT_NAME lacuna)
lacuna_use_private_headers(lacuna_cli)
target_link_libraries(lacuna_cli PRIVATE lacuna::lacuna CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 is slow to optimise, and parsing flags takes no time.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
