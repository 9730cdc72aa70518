find_package(CLI11 REQUIRED)

# The sources that use CLI11. It is slow to optimise, and parsing flags takes no time.
add_library(lacuna_cli_flags OBJECT dispatch.cc plan_flags.cc saved_model_flags.cc training_flags.cc)
target_link_libraries(lacuna_cli_flags PRIVATE lacuna::lacuna CLI11::CLI11 fmt::fmt)
target_compile_options(lacuna_cli_flags PRIVATE -O0)

# The name `lacuna` belongs to the library's target. Like a user's program, it can reach only the public headers.
add_executable(lacuna_cli
  console.cc export.cc export_onnx.cc flag_names.cc graph.cc interrupts.cc main.cc pack.cc plan.cc predict.cc
  progress_bar.cc train.cc)
set_target_properties(lacuna_cli PROPERTIES OUTPUT_NAME lacuna)
target_link_libraries(lacuna_cli PRIVATE lacuna_cli_flags lacuna::lacuna fmt::fmt)
if(LACUNA_WITH_ONNX)
  target_link_libraries(lacuna_cli PRIVATE lacuna::onnx)
  target_compile_definitions(lacuna_cli PRIVATE LACUNA_WITH_ONNX)
endif()
