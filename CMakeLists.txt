cmake_minimum_required(VERSION 3.21)
project(heurcache LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

option(HEURCACHE_CHECKS "Restore Cython's bounds and None checks" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)

# Builds the extension heurcache.<name> from one Cython source. Further arguments name the files
# that the source includes.
function(heurcache_extension name source)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  if(HEURCACHE_CHECKS)
    set(checks boundscheck=True,nonecheck=True)
  else()
    set(checks boundscheck=False,nonecheck=False)
  endif()
  add_custom_command(
    OUTPUT ${generated}
    COMMAND Python::Interpreter -m cython -3 --cplus --module-name heurcache.${name}
            -X ${checks},wraparound=False,cdivision=True,freethreading_compatible=True
            -I ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${generated}
    DEPENDS ${source} ${ARGN}
    VERBATIM)
  Python_add_library(${name} MODULE WITH_SOABI ${generated})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE Python::NumPy)
  target_compile_definitions(${name} PRIVATE NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION
                                             NPY_TARGET_VERSION=NPY_2_0_API_VERSION)
  install(TARGETS ${name} DESTINATION heurcache)
endfunction()

add_subdirectory(src/kernels/cpu)
heurcache_extension(_cpu src/_cpu.pyx)
target_link_libraries(_cpu PRIVATE heurcache_cpu)
file(GLOB core_parts CONFIGURE_DEPENDS src/core/*)
heurcache_extension(_core src/_core.pyx ${core_parts})
target_include_directories(_core PRIVATE src/kernels/cpu)
# Its loops are over a few words that were just stored one by one, which a vector load must wait for.
target_compile_options(_core PRIVATE -fno-tree-vectorize -fno-plt)

# CUDA kernels are compiled on the user's machine, so the wheel carries their sources.
install(DIRECTORY src/kernels/cuda/ DESTINATION heurcache/backends/cuda/kernels)
