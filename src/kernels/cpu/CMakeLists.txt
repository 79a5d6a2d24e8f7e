# The CPU kernels, as the static library heurcache_cpu. This folder also configures by itself,
# without Python, for cross-compiled and sanitised tests.
cmake_minimum_required(VERSION 3.21)
project(heurcache_cpu LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(all_isas baseline avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(all_isas baseline neon)
else()
  set(all_isas baseline)
endif()
set(HEURCACHE_ISAS "${all_isas}" CACHE STRING "Instruction sets to build; fewer build faster")
option(HEURCACHE_EMULATE_AVX512 "Emulate 512-bit vectors and x86 features, for tests" OFF)

set(bytes_baseline 16)
set(bytes_neon 16)
set(bytes_avx2 32)
set(bytes_avx512 64)
set(flags_avx2 -mavx2 -mfma -mf16c)
if(NOT HEURCACHE_EMULATE_AVX512)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

find_package(Threads REQUIRED)

# Folders are found by their files, so a new operator needs no edit here.
function(find_files result pattern)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${pattern})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Writes a header that includes every file called `name`.
function(include_all header name)
  find_files(files ${name})
  set(text "")
  foreach(file IN LISTS files)
    file(RELATIVE_PATH file ${CMAKE_CURRENT_SOURCE_DIR} ${file})
    string(APPEND text "#include \"${file}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT ${header} CONTENT "${text}")
endfunction()

# For a folder's flags.cmake: compiles `source` with further flags in the instruction set `isa`.
function(heurcache_source_flags source isa)
  if(HEURCACHE_EMULATE_AVX512)
    set(ARGN -DHC_EMULATE_FEATURES)
  endif()
  foreach(flag IN LISTS ARGN)
    set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/${source} APPEND PROPERTY COMPILE_OPTIONS
                 "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,heurcache_${isa}>:${flag}>")
  endforeach()
endfunction()

include_all(all_problems.h problem.h)
include_all(all_kernels.def kernels.def)
include_all(all_shapes.def shapes.def)
set_property(SOURCE simd/table.cpp runtime/shapes.cpp PROPERTY INCLUDE_DIRECTORIES
             ${CMAKE_CURRENT_BINARY_DIR})
find_files(flag_files flags.cmake)
foreach(file IN LISTS flag_files)
  include(${file})
endforeach()

# runtime/, problem.cpp and shape.cpp are compiled once, and the rest for each instruction set.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
find_files(problem_sources problem.cpp)
find_files(shape_sources shape.cpp)
list(APPEND problem_sources ${shape_sources})
find_files(kernel_sources *.cpp)
list(REMOVE_ITEM kernel_sources ${runtime_sources} ${problem_sources})

add_library(heurcache_cpu STATIC ${runtime_sources} ${problem_sources})
target_include_directories(heurcache_cpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(heurcache_cpu PUBLIC Threads::Threads)
if(HEURCACHE_EMULATE_AVX512)
  target_compile_definitions(heurcache_cpu PUBLIC HC_EMULATE_AVX512)
endif()

# Optimised in every build type, so that small shared functions are inlined. The kernels are
# vectorised and unrolled by hand, so -O3 only makes them slow to compile, as sanitizers do.
set(level -O2)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(level -O1)
endif()

foreach(isa IN LISTS HEURCACHE_ISAS)
  add_library(heurcache_${isa} OBJECT ${kernel_sources})
  target_include_directories(heurcache_${isa} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(heurcache_${isa} PRIVATE HC_ISA=${isa} HC_VECTOR_BYTES=${bytes_${isa}})
  target_compile_options(heurcache_${isa} PRIVATE ${flags_${isa}} ${level} -ffp-contract=fast
                         -fno-exceptions -fno-math-errno -Wall -Wno-psabi)
  target_sources(heurcache_cpu PRIVATE $<TARGET_OBJECTS:heurcache_${isa}>)
  target_compile_definitions(heurcache_cpu PRIVATE HC_BUILT_${isa})
endforeach()
