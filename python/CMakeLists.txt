find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Like a user's program, the module can reach only the public headers. It exports none of the libraries' symbols, so
# they cannot clash with those of another package.
pybind11_add_module(lacuna_python NO_EXTRAS core/keywords.cc core/long_call.cc core/module.cc)
target_link_libraries(lacuna_python PRIVATE lacuna::models fmt::fmt)
target_link_options(lacuna_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(lacuna_python PRIVATE LACUNA_VERSION="${PROJECT_VERSION}"
  LACUNA_READS_PARQUET=$<BOOL:${LACUNA_WITH_PARQUET}>)
# pybind11 is slow to optimise, and the work is done in the libraries.
target_compile_options(lacuna_python PRIVATE -O1)
set_target_properties(lacuna_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lacuna_python DESTINATION lacuna COMPONENT python EXCLUDE_FROM_ALL)

if(LACUNA_WITH_ONNX)
  add_executable(lacuna_export_onnx core/export_onnx.cc)
  target_link_libraries(lacuna_export_onnx PRIVATE lacuna::onnx)
  set_target_properties(lacuna_export_onnx PROPERTIES OUTPUT_NAME export_onnx INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(lacuna_python lacuna_export_onnx)
  install(TARGETS lacuna_export_onnx DESTINATION lacuna COMPONENT python EXCLUDE_FROM_ALL)
endif()
