# What `cmake --install` adds to the libraries and their headers, and the Debian package that `cpack` makes of it all.

install(TARGETS lacuna EXPORT lacuna)
if(TARGET lacuna_cli)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(lacuna_cli PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS lacuna_cli)
endif()
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lacuna)
install(EXPORT lacuna NAMESPACE lacuna:: FILE lacuna-config.cmake DESTINATION ${package_folder})
include(CMakePackageConfigHelpers)
# A program that was written against one release builds against every later one.
write_basic_package_version_file(lacuna-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lacuna-config-version.cmake DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Lacuna project")
  set(CPACK_PACKAGE_DESCRIPTION "The lacuna command, and the C++20 libraries with their headers and CMake package.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  # The libraries come from what the binaries link. These add oneDNN, mpirun, and a font for Graphviz.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "${LACUNA_ONEDNN_PACKAGE}, openmpi-bin, fonts-dejavu-core")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cmake, g++")
  include(CPack)
endif()
