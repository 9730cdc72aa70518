add_compile_definitions(LACUNA_VERSION="${PROJECT_VERSION}")

add_subdirectory(bench)
add_subdirectory(cli)
add_subdirectory(click_log)
