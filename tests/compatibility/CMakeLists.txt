# Each release's folder is a user's project. The test that runs them is among the end-to-end tests.
set(CMAKE_UNITY_BUILD OFF)
add_subdirectory(0.1.0)
add_subdirectory(0.2.0)
