find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The name `lacuna` belongs to the library's target. Like a user's program, it can reach only the public headers.
add_executable(lacuna_cli
  console.cc export.cc flag_names.cc interrupts.cc main.cc plan.cc predict.cc progress_bar.cc train.cc)
set_target_properties(lacuna_cli PROPERTIES OUTPUT_NAME lacuna)
target_link_libraries(lacuna_cli PRIVATE lacuna::lacuna CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# CLI11 is slow to optimise, and parsing flags takes no time.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
