# The kernels and a driver that checks them, without Python. run.sh configures it.
cmake_minimum_required(VERSION 3.21)
project(heurcache_native_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
add_subdirectory(../../src/kernels/cpu kernels)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(driver ${sources})
if(CMAKE_CROSSCOMPILING)
  target_compile_definitions(driver PRIVATE HC_UNDER_EMULATOR)
endif()
# The references round each operation by itself.
target_compile_options(driver PRIVATE -O1 -ffp-contract=off -Wall)
target_link_libraries(driver PRIVATE heurcache_cpu)
