# How the project's targets are declared.
#
# A public header is included as <lacuna/graph/graph.h> and a private one as "graph/node.h". Only the public ones are
# linked into the build's include folder, so a program that links lacuna::lacuna can reach no other.

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor)
# A project that includes this one and names no build type would otherwise train many times more slowly.
add_compile_options($<$<CONFIG:>:-O3>)

# These come after a parent project's flags, and undo those that would change results: under -ffast-math the compiler
# takes every check for NaN to be false. Contraction is off so that an element is rounded the same way in a full vector
# and in a row's tail.
add_compile_options(-fno-fast-math -fno-finite-math-only -ffp-contract=off -frtti -fexceptions)
if(NOT PROJECT_IS_TOP_LEVEL)
  # A warning that the parent has turned on is no reason to refuse to build.
  add_compile_options(-Wno-error)
endif()

# MPI's C++ bindings are not used, and do not compile without warnings.
add_compile_definitions(OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

function(lacuna_publish_headers)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  foreach(header IN LISTS ARGN)
    set(link ${PROJECT_BINARY_DIR}/include/lacuna/${folder}/${header})
    cmake_path(GET link PARENT_PATH parent)
    file(MAKE_DIRECTORY ${parent})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${link} SYMBOLIC)
    if(LACUNA_INSTALL)
      cmake_path(GET header PARENT_PATH subfolder)
      install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lacuna/${folder}/${subfolder})
    endif()
  endforeach()
endfunction()

# Lets a target of this project use private headers.
function(lacuna_use_private_headers target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# Sets `result` to a source that includes the others, as a unity build would if Highway let it. Highway includes this
# one again for each target, so its name is put back after the others have put theirs in its place.
function(lacuna_join_simd_sources result)
  set(joined ${CMAKE_CURRENT_BINARY_DIR}/simd_sources.cxx)
  set(name_itself "#undef HWY_TARGET_INCLUDE\n#define HWY_TARGET_INCLUDE \"${joined}\"\n")
  set(text "${name_itself}#include <hwy/foreach_target.h>\n")
  foreach(source IN LISTS ARGN)
    string(APPEND text "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${source}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT ${joined} CONTENT "${text}${name_itself}" @ONLY)
  set(${result} ${joined} PARENT_SCOPE)
endfunction()

# The library of one folder, as lacuna::NAME. SIMD sources are compiled once for each of Highway's targets.
function(lacuna_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PUBLIC_HEADERS;SOURCES;SIMD_SOURCES;USES;LINKS")
  set(target lacuna_${name})
  set(disabled_targets HWY_SSSE3)
  if(LACUNA_QUICK_KERNELS AND arg_SIMD_SOURCES)
    # For the project's own checks, to compile sooner.
    # AVX2 is wide enough to take every path of a kernel: full vectors, fours and single lanes.
    set(disabled_targets "(HWY_SSSE3|HWY_SSE4|HWY_AVX3)")
    lacuna_join_simd_sources(arg_SIMD_SOURCES ${arg_SIMD_SOURCES})
  endif()
  if(LACUNA_INSTALL)
    # Shared, so that a program needs none of the dependencies' headers or CMake packages. Calls within a library stay
    # direct, and cannot reach the program's own copy of a header-only dependency.
    add_library(${target} SHARED ${arg_SOURCES} ${arg_SIMD_SOURCES})
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
    set_target_properties(${target} PROPERTIES
      EXPORT_NAME ${name}
      INSTALL_RPATH $ORIGIN
      VERSION ${PROJECT_VERSION}
      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
    install(TARGETS ${target} EXPORT lacuna)
  else()
    add_library(${target} STATIC ${arg_SOURCES} ${arg_SIMD_SOURCES})
  endif()
  add_library(lacuna::${name} ALIAS ${target})
  lacuna_publish_headers(${arg_PUBLIC_HEADERS})
  lacuna_use_private_headers(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
  if(arg_SIMD_SOURCES)
    find_package(hwy REQUIRED)
    target_link_libraries(${target} PRIVATE hwy::hwy)
    set_source_files_properties(${arg_SIMD_SOURCES} PROPERTIES
      SKIP_UNITY_BUILD_INCLUSION ON
      COMPILE_OPTIONS $<$<CONFIG:Sanitize>:-O1>
      COMPILE_DEFINITIONS HWY_DISABLED_TARGETS=${disabled_targets})
  endif()
endfunction()
