# A user's project, which `run` copies out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(my_model LANGUAGES CXX)

if(LACUNA_URL)
  include(FetchContent)
  FetchContent_Declare(lacuna GIT_REPOSITORY ${LACUNA_URL} GIT_TAG ${LACUNA_COMMIT})
  FetchContent_MakeAvailable(lacuna)
else()
  find_package(lacuna 0.1 REQUIRED)
endif()

add_executable(my_model my_model.cc)
target_link_libraries(my_model PRIVATE lacuna::lacuna)
add_executable(scorer scorer.cc)
target_link_libraries(scorer PRIVATE lacuna::serving)
# So that the test sees every library that the target asks for.
target_link_options(scorer PRIVATE LINKER:--no-as-needed)
add_executable(guard guard.cc)
target_link_libraries(guard PRIVATE lacuna::lacuna)
