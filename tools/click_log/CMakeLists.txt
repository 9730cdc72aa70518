add_executable(lacuna-click-log main.cc rows.cc ${PROJECT_SOURCE_DIR}/command/console.cc)
lacuna_use_private_headers(lacuna-click-log)
target_link_libraries(lacuna-click-log PRIVATE lacuna::data)
