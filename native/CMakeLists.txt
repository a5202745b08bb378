cmake_minimum_required(VERSION 3.19)
# The same as llama.cpp's, in build-tools/source-build.ts.
set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "")
project(titan CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O3")
find_package(Threads REQUIRED)

# `npm run sanitize` sets this to address or thread.
set(SANITIZE "$ENV{TITAN_SANITIZE}" CACHE STRING "")
if(SANITIZE)
  string(REPLACE address address,undefined,float-cast-overflow checks ${SANITIZE})
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS -fsanitize=${checks}")
  # Or else Node's copies of the standard templates, which are not instrumented, would replace the addon's.
  add_link_options(LINKER:-Bsymbolic-functions)
endif()

# build-tools/main.ts supplies LLAMA_SOURCE (headers only), LLAMA_LIBRARIES, NODE_ADDON_API and RUNTIME_DIR.
file(GLOB ENGINE_SOURCES CONFIGURE_DEPENDS engine/*/*.cpp)
if(APPLE)
  list(FILTER ENGINE_SOURCES EXCLUDE REGEX "-linux\\.cpp$")
else()
  list(FILTER ENGINE_SOURCES EXCLUDE REGEX "-macos\\.cpp$")
endif()
add_library(engine STATIC ${ENGINE_SOURCES})
target_include_directories(engine PUBLIC engine)
foreach(folder include src common vendor ggml/include ggml/src)
  target_include_directories(engine SYSTEM PUBLIC ${LLAMA_SOURCE}/${folder})
endforeach()
# Fusing a multiply with an add would change bits that must equal llama.cpp's.
target_compile_options(engine PUBLIC -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
target_precompile_headers(engine PRIVATE <algorithm> <condition_variable> <functional> <map> <memory> <random> <sstream> <string> <unordered_map> <vector>)
target_link_libraries(engine PUBLIC ${LLAMA_LIBRARIES} Threads::Threads)

file(GLOB ADDON_SOURCES CONFIGURE_DEPENDS addon/*.cpp)
add_library(titan SHARED ${ADDON_SOURCES} ${CMAKE_JS_SRC})
target_include_directories(titan SYSTEM PRIVATE ${CMAKE_JS_INC} ${NODE_ADDON_API})
target_compile_definitions(titan PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS)
target_link_libraries(titan PRIVATE engine ${CMAKE_JS_LIB})
target_precompile_headers(titan PRIVATE <napi.h> <algorithm> <map> <random> <sstream> [["chat.h"]])
# The bindings do no heavy work, and take half as long to compile this way.
target_compile_options(titan PRIVATE -O1)

# The addon finds its libraries beside itself, so the folder can be shipped to workers as it is.
set_target_properties(titan PROPERTIES
  PREFIX "" SUFFIX ".node"
  LIBRARY_OUTPUT_DIRECTORY "$<1:${RUNTIME_DIR}>"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
if(APPLE)
  target_link_options(titan PRIVATE "LINKER:-undefined,dynamic_lookup")
endif()
