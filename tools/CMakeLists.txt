add_compile_definitions(LACUNA_VERSION="${PROJECT_VERSION}")

# The name `lacuna` belongs to the library's target.
add_executable(lacuna_cli lacuna.cc)
set_target_properties(lacuna_cli PROPERTIES OUTPUT_NAME lacuna)
target_link_libraries(lacuna_cli PRIVATE lacuna::lacuna)

add_subdirectory(bench)
add_subdirectory(click_log)
