find_package(CLI11 REQUIRED)

# The sources that use CLI11. It is slow to optimise, and parsing flags takes no time.
add_library(lacuna_command_flags OBJECT plan_flags.cc run_command.cc saved_model_flags.cc training_flags.cc)
set_target_properties(lacuna_command_flags PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(lacuna_command_flags PRIVATE lacuna::models CLI11::CLI11 fmt::fmt)
target_compile_options(lacuna_command_flags PRIVATE -O0 -fvisibility-inlines-hidden)
target_compile_definitions(lacuna_command_flags PRIVATE LACUNA_VERSION="${PROJECT_VERSION}")

lacuna_library(command
  SOURCES
    console.cc export.cc export_onnx.cc flag_names.cc graph.cc interrupts.cc pack.cc plan.cc predict.cc progress_bar.cc
    train.cc
  USES lacuna::models)
# The linker keeps the first copy of an inline function, so the objects that are not optimised must come last.
if(LACUNA_INSTALL)
  target_link_libraries(lacuna_command PRIVATE $<TARGET_OBJECTS:lacuna_command_flags>)
  add_dependencies(lacuna_command lacuna_command_flags)
else()
  target_sources(lacuna_command PRIVATE $<TARGET_OBJECTS:lacuna_command_flags>)
endif()
if(LACUNA_WITH_ONNX)
  target_link_libraries(lacuna_command PRIVATE lacuna::onnx)
  target_compile_definitions(lacuna_command PRIVATE LACUNA_WITH_ONNX)
endif()

# A program that does not call `run_command` loads neither this library nor protobuf.
target_link_libraries(lacuna INTERFACE -Wl,--push-state,--as-needed lacuna::command -Wl,--pop-state)
