# llama.cpp's server and its RPC back end, unchanged, on the libraries that Titan links. Building those libraries again
# would take several times as long, and would give the two programs different kernels.
# programs.ts supplies LLAMA_SOURCE and LLAMA_LIBRARIES.
cmake_minimum_required(VERSION 3.19)
project(llama-server C CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_SKIP_RPATH ON)

# What llama.cpp's folders expect from its top level.
set(PROJECT_SOURCE_DIR ${LLAMA_SOURCE})
set(LLAMA_BUILD_COMMON ON)
set(LLAMA_VERSION_BASE 0)
set(LLAMA_VERSION_MAJOR 0)
include(${LLAMA_SOURCE}/cmake/license.cmake)
function(llama_add_compile_flags)
endfunction()
foreach(folder include common vendor ggml/include)
  include_directories(${LLAMA_SOURCE}/${folder})
endforeach()
foreach(library ggml llama llama-common)
  add_library(${library} INTERFACE)
  target_link_libraries(${library} INTERFACE ${LLAMA_LIBRARIES})
endforeach()
target_compile_definitions(llama-common INTERFACE LLAMA_SUBPROCESS)
find_package(Threads REQUIRED)

foreach(folder vendor tools/mtmd tools/ui tools/server)
  add_subdirectory(${LLAMA_SOURCE}/${folder} ${folder})
endforeach()
# The server cannot link without its image and audio code, which no benchmark runs.
target_compile_options(mtmd PRIVATE -O0)

set(RPC ${LLAMA_SOURCE}/ggml/src/ggml-rpc)
add_library(ggml-rpc MODULE ${RPC}/ggml-rpc.cpp ${RPC}/log.cpp ${RPC}/transport.cpp)
target_include_directories(ggml-rpc PRIVATE ${LLAMA_SOURCE}/ggml/src)
target_compile_definitions(ggml-rpc PRIVATE GGML_BACKEND_DL GGML_BACKEND_BUILD GGML_BACKEND_SHARED)
target_link_libraries(ggml-rpc PRIVATE ggml)
