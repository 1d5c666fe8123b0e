# `model-bundler runner build` drives this. By hand: cmake -DTORCH_ROOT=... -DEXECUTORCH_ROOT=...
cmake_minimum_required(VERSION 3.18)
project(model_bundler_runner CXX)

set(TORCH_ROOT "" CACHE PATH "For the lite engine: libtorch's folder, with include/ and lib/")
set(TORCH_CXX11_ABI 1 CACHE STRING "The _GLIBCXX_USE_CXX11_ABI that libtorch was built with")
set(EXECUTORCH_ROOT "" CACHE PATH "For the ExecuTorch engine: its folder, with include/ and lib/")
set(EXECUTORCH_VERSION "" CACHE STRING "What results call it")
set(CMAKE_CXX_STANDARD 17 CACHE STRING "Raise it if libtorch's headers ask for more")
set(PROGRAM "" CACHE FILEPATH "Another program to build on libtorch, in place of the runner")

# The libraries travel in lib/ beside the program.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/lib" "$ORIGIN")
add_compile_options(-Wall -Wextra)
find_package(Threads REQUIRED)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS} $<$<BOOL:${ANDROID}>:log>)
if(TORCH_ROOT)
  add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
endif()
add_executable(model-bundler-runner $<IF:$<BOOL:${PROGRAM}>,${PROGRAM},main.cpp>)

# A lone engine is part of the program. Two are loaded apart: see engine.h.
macro(add_engine name)
  string(TOUPPER "WITH_${name}" flag)
  target_compile_definitions(model-bundler-runner PRIVATE ${flag})
  if(TORCH_ROOT AND EXECUTORCH_ROOT)
    set(engine engine_${name})
    add_library(${engine} MODULE ${name}.cpp)
  else()
    set(engine model-bundler-runner)
    target_sources(${engine} PRIVATE $<$<NOT:$<BOOL:${PROGRAM}>>:${name}.cpp>)
  endif()
endmacro()

if(TORCH_ROOT)
  add_engine(lite)
  target_include_directories(${engine} SYSTEM PRIVATE
    "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
  set(lib "${TORCH_ROOT}/lib")
  if(EXISTS "${lib}/libtorch_cpu.a")
    # A mobile build. Operators register themselves, so the linker must not drop them as unused.
    file(GLOB archives "${lib}/*.a")
    list(FILTER archives EXCLUDE REGEX "/libtorch(_cpu)?\\.a$")
    target_link_libraries(${engine} PRIVATE -Wl,--whole-archive "${lib}/libtorch_cpu.a"
      -Wl,--no-whole-archive -Wl,--start-group ${archives} -Wl,--end-group)
  else()
    target_link_directories(${engine} PRIVATE "${lib}")
    target_link_libraries(${engine} PRIVATE torch_cpu c10 -Wl,--allow-shlib-undefined)
  endif()
endif()

if(EXECUTORCH_ROOT)
  add_engine(executorch)
  target_compile_definitions(${engine} PRIVATE C10_USING_CUSTOM_GENERATED_MACROS
    ET_EVENT_TRACER_ENABLED "EXECUTORCH_VERSION=\"${EXECUTORCH_VERSION}\"")
  target_include_directories(${engine} SYSTEM PRIVATE "${EXECUTORCH_ROOT}/include"
    "${EXECUTORCH_ROOT}/include/executorch/runtime/core/portable_type/c10")
  target_link_directories(${engine} PRIVATE "${EXECUTORCH_ROOT}/lib")
  # Kernels and backends register themselves here too.
  target_link_libraries(${engine} PRIVATE -Wl,--no-as-needed executorch
    executorch_kernels_optimized executorch_kernels_quantized executorch_backend_xnnpack
    executorch_threadpool executorch_etdump)
endif()
